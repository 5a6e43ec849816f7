"""./dev lint: formatting and static analysis of the C++, Python and shell sources."""

from __future__ import annotations

import concurrent.futures
import sys
from collections.abc import Sequence
from pathlib import Path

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


def _tidy_commands(files: Sequence[Path], headers_too: bool) -> list[Command]:
    """Headers are checked through the sources that include them, unless asked for by name."""
    known = compilers(Build().dir)
    tidy = [str(needs.llvm_tool("clang-tidy")), "--quiet", "--warnings-as-errors=*"]
    commands = []
    for file in files:
        flags = known.get(file)
        if headers_too and file.suffix == ".hpp" and file.name not in ("src.hpp", "torch.hpp"):
            flags = [*known[ROOT / "tests/integration/headers/everything.cpp"], "-xc++-header"]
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
