"""Reads back the compiler and flags that Meson chose for a source file."""

from __future__ import annotations

import json
import re
import shlex
from pathlib import Path

# Options that name an output or a precompiled header, each followed by a value.
DROPPED_WITH_VALUE = ("-o", "-c", "-MF", "-MQ", "-include")
DROPPED = ("-MD", "-fpch-preprocess", "-fdiagnostics-color=always")


def _reusable(command: str, directory: Path) -> list[str]:
    words = iter(shlex.split(command))
    kept = []
    for word in words:
        if word in DROPPED_WITH_VALUE:
            next(words)
        elif word.startswith("-I"):
            kept.append(f"-I{(directory / word[2:]).resolve()}")
        elif word not in DROPPED and Path(word).name not in ("ccache", "sccache"):
            kept.append(word)
    return kept


def _sources_in(file: Path) -> list[Path]:
    """A unity file that Meson wrote stands for the sources that it includes."""
    if not re.search(r"-unity\d+\.cpp$", file.name):
        return [file]
    return [Path(name) for name in re.findall(r"#include ?<(.+)>", file.read_text())]


def compilers(build_dir: Path) -> dict[Path, list[str]]:
    """For each source, a command without input or output that works in any folder."""
    found: dict[Path, list[str]] = {}
    for entry in json.loads((build_dir / "compile_commands.json").read_text()):
        directory = Path(entry["directory"])
        for source in _sources_in(directory / entry["file"]):
            found.setdefault(source.resolve(), _reusable(entry["command"], directory))
    return found


def compiler_for(build_dir: Path, source: Path) -> list[str]:
    return compilers(build_dir)[source.resolve()]
