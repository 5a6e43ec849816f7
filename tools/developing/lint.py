"""./dev lint: formatting and static analysis of the C++, Python and shell sources."""

from __future__ import annotations

import concurrent.futures
import sys
from collections.abc import Sequence
from pathlib import Path

import locate
from developing import needs
from developing.build import Build
from developing.compile_commands import compilers
from developing.project import BUILD_DIR, JOBS, LAUNCHER, ROOT, capture, note, source_files

RUFF = needs.program("ruff", "pip install ruff")
MYPY = needs.program("mypy", "pip install mypy")
SHELLCHECK = needs.program("shellcheck", "apt install shellcheck")

Command = list[str]


def _format_commands(files: Sequence[Path], fix: bool) -> list[Command]:
    needs.provide(needs.LLVM)
    action = ["-i"] if fix else ["--dry-run", "--Werror"]
    return [[str(needs.llvm_tool("clang-format")), *action, *map(str, files)]]


def _as_cuda(host_flags: Sequence[str]) -> list[str]:
    """Meson does not list what nvcc compiles, so clang reads it with the flags of a test."""
    toolkit = locate.find_toolkit()
    assert toolkit
    # Clang's own CUDA header includes these. CUDA 13 dropped one, and the other is cuRAND's.
    stand_ins = Path(f"{BUILD_DIR}-lint")
    stand_ins.mkdir(parents=True, exist_ok=True)
    for name in ("texture_fetch_functions.h", "curand_mtgp32_kernel.h"):
        (stand_ins / name).touch()
    cuda = ["-xcuda", "--cuda-host-only", "-nocudalib", f"--cuda-path={toolkit.root}"]
    return [*host_flags, *cuda, "--cuda-gpu-arch=sm_90", f"-idirafter{stand_ins}", "-w"]


def _tidy_commands(files: Sequence[Path], headers_too: bool) -> list[Command]:
    """Headers are checked through the sources that include them, unless asked for by name."""
    known = compilers(Build().dir)
    tidy = [str(needs.llvm_tool("clang-tidy")), "--quiet", "--warnings-as-errors=*"]
    for_any_test = known[ROOT / "tests/integration/headers/everything.cpp"]
    commands = []
    for file in files:
        flags = _as_cuda(for_any_test) if file.suffix == ".cu" else known.get(file)
        if headers_too and file.suffix == ".hpp" and file.name not in ("src.hpp", "torch.hpp"):
            flags = [*for_any_test, "-xc++-header"]
        if flags:
            # The cold code is checked once, through the compiled unit.
            mode = [] if file.suffix == ".hpp" else ["-DSPANCL_SEPARATE_COMPILATION"]
            commands.append([*tidy, str(file), "--", *flags[1:], *mode])
    return commands


def _python_commands(files: Sequence[Path], fix: bool) -> list[Command]:
    needs.provide(RUFF, MYPY)
    options = ["--quiet", "--no-cache", f"--config={ROOT}/tools/ruff.toml", *map(str, files)]
    typed = [str(ROOT / "dev"), str(ROOT / "tools"), str(LAUNCHER.parent)]
    return [
        ["ruff", "format", *([] if fix else ["--diff"]), *options],
        ["ruff", "check", *(["--fix"] if fix else []), *options],
        ["mypy", "--strict", "--no-error-summary", f"--cache-dir={BUILD_DIR}-mypy", *typed],
    ]


def _is_script(file: Path, interpreter: str) -> bool:
    with file.open("rb") as opened:
        first_line = opened.readline(100).decode(errors="replace").strip()
    return first_line.startswith("#!") and first_line.endswith(interpreter)


def _passes(command: Command) -> bool:
    done = capture(*command, cwd=ROOT)
    if done.returncode != 0:
        print(done.stdout, flush=True)
    return done.returncode == 0


def lint(paths: Sequence[Path], fix: bool, tidy: bool) -> int:
    chosen = [path.resolve() for path in paths]
    for path in chosen:
        if not path.exists():
            sys.exit(f"dev: {path} does not exist")
    files = [f for f in source_files("*") if not chosen or any(map(f.is_relative_to, chosen))]
    cpp = [file for file in files if file.suffix in (".hpp", ".ipp", ".cpp", ".cu", ".h")]
    python = [file for file in files if file.suffix == ".py" or _is_script(file, "python3")]
    shell = [file for file in files if file.suffix == ".sh" or _is_script(file, "sh")]

    quick = _format_commands(cpp, fix) if cpp else []
    quick += _python_commands(python, fix) if python else []
    if shell:
        needs.provide(SHELLCHECK)
        quick.append(["shellcheck", *map(str, shell)])
    passed = [_passes(command) for command in quick]

    if cpp and tidy:
        commands = _tidy_commands(cpp, headers_too=bool(chosen))
        note(f"running clang-tidy on {len(commands)} files")
        with concurrent.futures.ThreadPoolExecutor(JOBS) as pool:
            passed += pool.map(_passes, commands)
    note("lint passed" if all(passed) else f"lint failed in {passed.count(False)} of its steps")
    return int(not all(passed))
