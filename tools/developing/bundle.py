"""./dev gpu-bundle: a folder that runs the multi-rank tests and examples on another machine."""

from __future__ import annotations

import json
import re
import shutil
import sys
from pathlib import Path

import run_test
from developing.build import Build, Test
from developing.project import ROOT, note, quietly

MAX_MEGABYTES = 60
# They keep their paths, by which they find each other.
RUNNER_FILES = (
    *("tools/locate.py", "tools/run_bundle.py", "tools/run_test.py", "tools/running"),
    *("simulator/launcher/launch.py", "simulator/launcher/launching"),
)
# Always carried; and carried in case the other machine's are older. NCCL is too big to carry.
CARRIED = {"lib": ("libcudart.", "libyaml-cpp."), "lib/fallback": ("libstdc++.", "libgcc_s.")}
START_SCRIPT = '#!/bin/sh\nexec python3 "$(dirname "$0")/tools/run_bundle.py" "$@"\n'


def _copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, destination, ignore=ignore, dirs_exist_ok=True)
    else:
        shutil.copy(source, destination)


def _carry_binary(binary: Path, destination: Path, bundle: Path) -> None:
    _copy(binary, destination)
    quietly("strip", "--strip-unneeded", destination)
    for name, path in re.findall(r"(\S+) => (/.*) \(", quietly("ldd", binary)):
        for folder, prefixes in CARRIED.items():
            if name.startswith(prefixes) and not (bundle / folder / name).exists():
                _copy(Path(path), bundle / folder / name)
                if folder == "lib/fallback":
                    quietly("strip", "--strip-debug", bundle / folder / name)


def _carry_test(test: Test, build: Build, bundle: Path) -> list[str]:
    """Copies the files that the test's arguments name. Returns the arguments for the copies."""
    args = run_test.parse_arguments(test.runner_arguments)
    if args.mpirun:
        sys.exit(f"dev: {test.name} needs mpirun, which the bundle does not carry")
    arguments = []
    for argument in test.runner_arguments:
        path = (ROOT / argument).resolve()
        if path in test.targets:
            argument = str("bin" / path.relative_to(build.dir))
            if not (bundle / argument).exists():
                _carry_binary(path, bundle / argument, bundle)
        elif argument in args.data or ("/" in argument and ROOT in path.parents and path.exists()):
            argument = str(path.relative_to(ROOT))
            _copy(path, bundle / argument)
        arguments.append(argument)
    return arguments


def write_bundle(bundle: Path) -> int:
    if bundle.exists() and any(bundle.iterdir()) and not (bundle / "tests.json").is_file():
        sys.exit(f"dev: {bundle} is neither empty nor an earlier bundle, so it is left alone")
    build = Build()
    tests = [test for test in build.tests() if "bundle" in test.suites]
    build.compile(target for test in tests for target in test.targets)

    shutil.rmtree(bundle, ignore_errors=True)
    bundle.mkdir(parents=True)
    (bundle / "tests.json").write_text("[]")
    for name in RUNNER_FILES:
        _copy(ROOT / name, bundle / name)
    commands = [_carry_test(test, build, bundle) for test in tests]
    (bundle / "tests.json").write_text(json.dumps(commands, indent=1))
    # Each program holds much of the library, so together they shrink to a quarter.
    shutil.make_archive(str(bundle / "bin"), "gztar", bundle, "bin")
    shutil.rmtree(bundle / "bin")
    (bundle / "run").write_text(START_SCRIPT)
    (bundle / "run").chmod(0o755)

    megabytes = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file()) / 1e6
    if megabytes > MAX_MEGABYTES:
        sys.exit(f"dev: the bundle takes {megabytes:.0f} MB, over its limit of {MAX_MEGABYTES}")
    note(f"wrote {len(tests)} tests, {megabytes:.0f} MB. Copy {bundle} and start its ./run")
    return 0
