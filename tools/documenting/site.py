"""./dev docs: builds the manual and the API reference as one site.

Doxygen reads copies of the pages and headers. In a page's copy, each link names a label of the
site, and each file of the repository that a page links to becomes a page too.
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from xml.etree import ElementTree

from developing import needs
from developing.project import ROOT, capture, source_files
from documenting import manual, reference
from version import version

HERE = Path(__file__).parent
PRIVATE_NAME = re.compile(r"\bdetail::\w*|SPANCL_DETAIL\w*")
# One release, because each finds and warns about different things.
DOXYGEN = needs.Need(
    "doxygen",
    ["doxygen=1.18"],
    "install Doxygen 1.18",
    lambda: needs.version_of("doxygen")[:2] == (1, 18),
    ["doxygen"],
)


def _label(file: Path, anchor: str = "") -> str:
    if file == reference.LIBRARY:
        return "reference"
    if file == manual.README and not anchor:
        return "index"
    name = f"manual-{file.stem}" if file.suffix == ".md" else f"source-{file.relative_to(ROOT)}"
    return re.sub(r"\W", "-", f"{name}-{anchor}" if anchor and file.suffix == ".md" else name)


def _page(page: Path) -> str:
    anchors = iter(manual.anchors(page))

    def labelled(heading: re.Match[str]) -> str:
        anchor = next(anchors)
        if heading["level"] == "#":
            return heading[0] if page == manual.README else f"{heading[0]} {{#{_label(page)}}}"
        return f"{heading[0]} {{#{_label(page, anchor)}}}"

    def relinked(found: re.Match[str]) -> str:
        link = manual.link_from(found, page)
        if link.is_image:
            return f"![{link.text}]({link.target.name})".replace('"', "'")
        is_title = link.target.suffix == ".md" and link.anchor == manual.anchors(link.target)[0]
        return f"[{link.text}](@ref {_label(link.target, '' if is_title else link.anchor)})"

    text = manual.replace_in_prose(manual.HEADING, labelled, page.read_text())
    return manual.replace_in_prose(manual.LINK, relinked, text)


def _index(files: Iterable[Path], command: str) -> str:
    return "".join(f"- @{command} {_label(file)}\n" for file in files)


def _source_pages(linked: set[Path]) -> str:
    """A folder's page lists its files, apart from private headers."""
    sources = [file for file in source_files("*") if "detail" not in file.relative_to(ROOT).parts]
    inside = {each: [f for f in sources if each in f.parents] for each in linked if each.is_dir()}
    everything = sorted(linked.union(*inside.values()))
    text = "/** @page sources Source files\nThe manual links to these files of the repository.\n\n"
    text += f"{_index(everything, 'subpage')}*/\n"
    for each in everything:
        body = _index(inside[each], "ref") if each in inside else f"@include {each}\n"
        text += f"/** @page {_label(each)} {each.relative_to(ROOT)}\n{body}*/\n"
    return text


def _write_input(folder: Path) -> list[str]:
    """Returns the files' names, in the order of the site."""
    pages = manual.pages()
    files = {str(page.relative_to(ROOT)): _page(page) for page in pages}
    contents = _index(pages[1:], "subpage")
    files["manual.dox"] = f"/** @page manual Manual\n{contents}- @subpage sources\n*/\n"
    files["topics.dox"] = (HERE / "topics.dox").read_text()
    for header in reference.public_headers():
        files[str(header.relative_to(ROOT))] = re.sub(
            r"docs/[\w-]+\.md",
            lambda page: f"@ref {_label(ROOT / page[0])}",
            reference.shown(header),
        )
    linked = {link.target for page in pages for link in manual.links(page) if not link.is_image}
    files["sources.dox"] = _source_pages(linked - {*pages, reference.LIBRARY})
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return list(files)


def _private_names(site: Path) -> Iterable[str]:
    for page in sorted(site.glob("*.html")):
        if not page.name.startswith(("index.", "manual", "source")):
            for name in sorted(set(PRIVATE_NAME.findall(page.read_text()))):
                yield f"{page.name} shows {name}: add it to SPELLINGS in {reference.__file__}"


def _undocumented_types(xml: Path) -> Iterable[str]:
    """Doxygen does not warn of a concept, or of a class that has no members."""
    for file in sorted(xml.glob("*.xml")):
        for each in ElementTree.parse(file).iterfind("compounddef"):
            is_type = each.get("kind") in ("class", "struct", "concept")
            is_public = is_type and each.get("prot") != "private"
            if is_public and each.find("briefdescription/para") is None:
                yield f"{each.get('kind')} {each.findtext('compoundname')} is not documented"


def build(folder: Path) -> list[str]:
    """Writes the site into folder/html, and returns what is wrong with it. Needs DOXYGEN."""
    if broken := list(manual.broken_links()):
        return broken
    copies, site, xml = folder / "input", folder / "html", folder / "xml"
    for stale in (copies, site, xml):
        shutil.rmtree(stale, ignore_errors=True)
    images = {link.target for p in manual.pages() for link in manual.links(p) if link.is_image}
    variables = {
        "SITE_IMAGES": " ".join(f'"{image}"' for image in images),
        "SITE_INPUT": " ".join(_write_input(copies)),
        "SITE_CONFIG": str(HERE),
        "SITE_ROOT": str(ROOT),
        "SITE_VERSION": version(),
    }
    done = capture("doxygen", HERE / "Doxyfile", cwd=copies, env=variables)
    faults = done.stdout.replace(f"{copies}/", "").splitlines()
    if done.returncode != 0:
        faults.append(f"doxygen failed with status {done.returncode}")
    return [*faults, *_undocumented_types(xml), *_private_names(site)]


def docs(folder: Path) -> int:
    needs.provide(DOXYGEN)
    faults = build(folder)
    print("\n".join(faults or [(folder / "html/index.html").as_uri()]))
    return int(bool(faults))
