"""Turns a public header into what the reference shows of it.

Doxygen can leave out the namespace `detail`, but not the places where a public declaration names
it. So it reads a copy of each header, in which no such place is left. The patterns rely on
clang-format's layout.
"""

from __future__ import annotations

import re
from pathlib import Path

from developing.project import ROOT

LIBRARY = ROOT / "include/spancl"

# What a declaration shows in place of each. topics.dox explains the words that are not C++.
SPELLINGS = {
    r"detail::bases::forwarding_store": "store",
    r"detail::setting_value": "auto",
    r", detail::parts_of<(\w+)> (\w+)([^;]*?)fused<\2>": r"\3fused<\1>",
    r"^((?:concept|using|inline constexpr) [^=;]*=)[^;]*detail::(?s:.*?);$": r"\1 unspecified;",
    r"std::source_location::current\(\)": "caller",
    r"SPANCL_(NCCL_)?NAMESPACE": "spancl",
    r"\[\[SPANCL_DETAIL_INLINE\]\]|\[\[gnu::.*?\]\]|SPANCL_DETAIL_ENTRY": "",
    r"^ *(template <.*>\n *)?friend (class )?[\w:]+;$": "",
    r"^#(if|el|end).*": "",  # So that no declaration is hidden by a condition.
}

BODY = r"\{(?:\n(?P<body>(?s:.*?))^)?\};"
DERIVED = rf"^(?P<head>(?:class|struct) \w+)\s*:[^{{;]*detail::bases::(?P<base>\w+)[^{{;]*{BODY}"
TRAITS = (
    r"^(?P<comment>(?:///.*\n)*)"
    rf"(?P<head>template <.*>\s*struct \S*(?:buffer|element)_traits<[^{{]*?>)\s*(?::[^{{]*)?{BODY}"
)


def public_headers() -> list[Path]:
    """In the order of the reference, which opens with the call that most readers look for."""
    headers = LIBRARY.rglob("*.hpp")
    public = (each for each in headers if "detail" not in each.relative_to(LIBRARY).parts)
    return sorted(public, key=lambda each: (each.name != "all_reduce.hpp", each))


def _inherited_from(base: str) -> str:
    """The public section of a class in `detail::bases`, after those of its own bases."""
    pattern = rf"^class {base}\b([^{{;]*)\{{\n( public:\n.*?)^( \w+:|\}};)$"
    for header in LIBRARY.glob("*/detail/*.hpp"):
        if found := re.search(pattern, header.read_text(), re.MULTILINE | re.DOTALL):
            return "".join(map(_inherited_from, re.findall(r"public (\w+)", found[1]))) + found[2]
    return ""


def _without_private_base(found: re.Match[str]) -> str:
    return f"{found['head']} {{\n{found['body'] or ''}{_inherited_from(found['base'])}}};"


def _traits_without_members(found: re.Match[str]) -> str:
    """A specialisation adds no name, so it is shown only if it has a comment."""
    return f"{found['comment']}{found['head']} {{}};" if found["comment"] else ""


def _in_topic(text: str, folder: str) -> str:
    opening = rf"\g<0> /** @addtogroup {folder}_topic\n@{{ */"
    text = re.sub(r"^namespace spancl(::mpi)? \{$", opening, text, flags=re.MULTILINE)
    return re.sub(r"^\}  // namespace spancl(::mpi)?$", r"/** @} */ }", text, flags=re.MULTILINE)


def shown(header: Path) -> str:
    text = header.read_text()
    # The comment that opens a header describes the file.
    opening = re.match(r"#pragma once\n\n((?://.*\n)+)\n", text)
    about = "".join(f"/{line}\n" for line in opening[1].splitlines()) if opening else ""

    text = re.sub(DERIVED, _without_private_base, text, flags=re.MULTILINE)
    text = re.sub(TRAITS, _traits_without_members, text, flags=re.MULTILINE)
    for private, public in SPELLINGS.items():
        text = re.sub(private, public, text, flags=re.MULTILINE)
    if header.parent != LIBRARY:
        text = _in_topic(text, header.parent.name)
    return f"{text}\n/// @file\n{about}"
