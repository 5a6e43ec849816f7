"""The manual's pages, and their links and anchors as GitHub reads them."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from developing.project import ROOT

README = ROOT / "README.md"
FENCE = r"^ *(?P<fence>```+).*\n(?:.*\n)*? *(?P=fence)$"
CODE = rf"{FENCE}|(?P<ticks>`+)[^`]+(?P=ticks)|<!--(?s:.*?)-->"
HEADING = r"^(?P<level>#+) (?P<title>.*)$"
LINK = r"(?P<image>!?)\[(?P<text>[^][]*)\]\((?!\w+:)(?P<path>[^)#\s]*)#?(?P<anchor>[^)\s]*)\)"


@dataclass(frozen=True)
class Link:
    """A link or an image whose target is in the repository."""

    text: str
    target: Path
    anchor: str
    is_image: bool
    line: int


def replace_in_prose(pattern: str, replace: Callable[[re.Match[str]], str], text: str) -> str:
    """Like re.sub, but leaves code and comments alone."""
    return re.sub(
        f"(?P<code>{CODE})|{pattern}",
        lambda found: found["code"] or replace(found),
        text,
        flags=re.MULTILINE,
    )


def _find_in_prose(pattern: str, page: Path) -> Iterator[re.Match[str]]:
    everything = re.finditer(f"(?P<code>{CODE})|{pattern}", page.read_text(), re.MULTILINE)
    return (found for found in everything if not found["code"])


def link_from(found: re.Match[str], page: Path) -> Link:
    target = (page.parent / found["path"]).resolve() if found["path"] else page
    line = found.string.count("\n", 0, found.start()) + 1
    return Link(found["text"], target, found["anchor"], bool(found["image"]), line)


def links(page: Path) -> list[Link]:
    return [link_from(found, page) for found in _find_in_prose(LINK, page)]


def anchors(page: Path) -> list[str]:
    """One for each heading, in order."""
    seen: collections.Counter[str] = collections.Counter()
    result = []
    for heading in _find_in_prose(HEADING, page):
        title = re.sub(r"\]\(.*?\)", "", heading["title"])
        anchor = re.sub(r"[^\w -]", "", title.strip().lower()).replace(" ", "-")
        result.append(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return result


def pages() -> list[Path]:
    """The README, docs/ in the order of the README's last links (its table), and the rest."""
    last_link = {link.target: index for index, link in enumerate(links(README))}
    docs = sorted(ROOT.glob("docs/*.md"), key=lambda page: (last_link.get(page, math.inf), page))
    return [README, *docs, *sorted(set(ROOT.glob("*.md")) - {README})]


def broken_links() -> Iterator[str]:
    for page in pages():
        for link in links(page):
            place = f"{page.relative_to(ROOT)}:{link.line}"
            if not (link.target.is_relative_to(ROOT) and link.target.exists()):
                yield f"{place}: {link.target} is not in the repository"
            elif link.target.suffix == ".md" and link.anchor not in ("", *anchors(link.target)):
                yield f"{place}: {link.target.name} has no heading #{link.anchor}"
