#!/usr/bin/env python3
"""Makes the archive of a release, and recipes for Conan and vcpkg that hold its checksums.

The archive has the files of the current commit. Nothing is uploaded.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from developing import needs
from developing.project import ROOT, quietly
from version import version

CONAN_CONFIG = """\
versions:
  "{version}":
    folder: all
"""
CONAN_DATA = """\
sources:
  "{version}":
    url: "{url}"
    sha256: "{sha256}"
"""
VCPKG_SOURCE = """\
vcpkg_download_distfile(ARCHIVE
    URLS "{url}"
    FILENAME "spancl-${{VERSION}}.tar.gz"
    SHA512 {sha512}
)
vcpkg_extract_source_archive(SOURCE_PATH ARCHIVE "${{ARCHIVE}}")
"""


def _make_archive(folder: Path) -> Path:
    needs.provide(needs.COMPILER, needs.MESON, needs.NINJA)
    with tempfile.TemporaryDirectory() as build:
        quietly("meson", "setup", "-Dnccl=false", build, ROOT)
        quietly("meson", "dist", "-C", build, "--no-tests", "--formats=gztar")
        shutil.copytree(Path(build, "meson-dist"), folder)
    return folder / f"spancl-{version()}.tar.gz"


def _write_conan_recipe(folder: Path, archive: Path, url: str, homepage: str) -> None:
    generated = shutil.ignore_patterns("build", "__pycache__", "CMakeUserPresets.json")
    shutil.copytree(ROOT / "packaging/conan/center", folder / "all", ignore=generated)
    recipe = folder / "all/conanfile.py"
    recipe.write_text(recipe.read_text().replace("@HOMEPAGE@", homepage))
    sha256 = hashlib.sha256(archive.read_bytes()).hexdigest()
    data = CONAN_DATA.format(version=version(), url=url, sha256=sha256)
    (folder / "all/conandata.yml").write_text(data)
    (folder / "config.yml").write_text(CONAN_CONFIG.format(version=version()))


def _write_vcpkg_port(folder: Path, archive: Path, url: str, homepage: str) -> None:
    shutil.copytree(ROOT / "packaging/vcpkg/spancl", folder)
    portfile, manifest = folder / "portfile.cmake", folder / "vcpkg.json"
    _checkout_as_source, rest = portfile.read_text().split("\n", 1)
    sha512 = hashlib.sha512(archive.read_bytes()).hexdigest()
    portfile.write_text(VCPKG_SOURCE.format(url=url, sha512=sha512) + rest)

    fields = json.loads(manifest.read_text())
    del fields["version-string"]
    # In the order of `vcpkg format-manifest`.
    first = {"name": "", "version": version(), "description": "", "homepage": homepage}
    manifest.write_text(json.dumps(first | fields, indent=2) + "\n")


def _url(text: str) -> str:
    if not re.fullmatch(r"(https?|file)://[^\s\"\\$;]+", text):
        raise argparse.ArgumentTypeError(f"'{text}' is not an https, http or file URL")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", type=_url, required=True, help="where the archive will be")
    parser.add_argument("--homepage", type=_url, required=True, help="the project's page")
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT / "build/release")
    args = parser.parse_args()
    if args.folder.exists():
        sys.exit(f"release: {args.folder} exists, and its archive may be published: name another")

    archive = _make_archive(args.folder)
    _write_conan_recipe(args.folder / "recipes/spancl", archive, args.url, args.homepage)
    _write_vcpkg_port(args.folder / "ports/spancl", archive, args.url, args.homepage)
    print(f"Upload {archive} to {args.url}\nThe recipes are beside it, in recipes/ and ports/.")


if __name__ == "__main__":
    main()
