"""Prints the version that include/spancl/version.hpp holds."""

import re
from pathlib import Path


def version() -> str:
    header = Path(__file__).resolve().parents[1] / "include/spancl/version.hpp"
    numbers = re.findall(r"#define SPANCL_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", header.read_text())
    return ".".join(numbers)


if __name__ == "__main__":
    print(version())
