"""Prints the names in a folder that match any of the patterns: list_files.py FOLDER PATTERN..."""

import sys
from pathlib import Path

if __name__ == "__main__":
    folder, *patterns = sys.argv[1:]
    print(*sorted(path.name for pattern in patterns for path in Path(folder).glob(pattern)))
