"""The site builds without a fault, and every ```cpp block of the manual compiles.

The site's faults are a broken link, a public name without a comment, and a private name on show.

A block is compiled alone, after prelude.hpp and the names in names.inc, in tests/integration/docs.
Its statements go in a function, where they may declare those names again. Its includes, types,
templates, constants and functions go before that. A comment just above the fence adds to it:

    <!-- given: std::vector<int> counts; void launch(cudaStream_t); -->    more declarations
    <!-- continued -->                                  the page's previous block comes first

A block that includes an adapter needs its library, so the adapters' check compiles it instead.
What is not meant to compile takes another fence, such as ```text or ```cuda.
"""

from __future__ import annotations

import functools
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from checks.step import INCLUDE_DIR, CheckError, Steps, Toolchain, succeed
from developing import needs
from developing.project import ROOT, quietly
from documenting import manual, site

SUPPORT = ROOT / "tests/integration/docs"
BLOCK = re.compile(
    r"((?:^ *<!--(?:(?!-->).)*-->\s*?\n)*)^ *```(?:cpp|c\+\+) *\n(.*?)^ *```",
    re.MULTILINE | re.DOTALL,
)
FILE_SCOPE = re.compile(
    r"#include|(template|namespace|struct|class|enum|using|constexpr|inline|extern)\b"
    r"|(?!(else|do|try|for|if|while|return)\b)[\w:<>, ]+[ &*]+\w+\([^;]*(\{|,|\{.*\})$"
)


@dataclass(frozen=True)
class Code:
    given: str = ""
    declarations: str = ""
    statements: str = ""
    open_scopes: int = 0


def _without_comment(line: str) -> str:
    return line.partition("//")[0].rstrip()


def _split(text: str, page: Path, first_line: int) -> tuple[str, str]:
    """The declarations and the statements, each marked with their lines in the page."""
    declarations: list[str] = []
    statements: list[str] = []
    item: list[str] = []
    for number, line in enumerate(textwrap.dedent(text).splitlines(), start=first_line):
        item.append(line)
        code = "\n".join(filter(None, map(_without_comment, item)))
        balanced = sum(map(code.count, "({")) == sum(map(code.count, ")}"))
        if balanced and (code.endswith((";", "}")) or code.startswith("#")):
            head = code.partition("\n")[0]
            is_variable = head.endswith(",") and code.endswith(");")
            part = declarations if FILE_SCOPE.match(head) and not is_variable else statements
            part += [f'#line {number + 1 - len(item)} "{page}"', *item]
            item = []
    return "\n".join([*declarations, ""]), "\n".join([*statements, *item, ""])


def _blocks(page: Path) -> Iterator[tuple[int, Code]]:
    text = page.read_text()
    previous = Code()
    for block in BLOCK.finditer(text):
        comments, body = block.groups()
        line = text.count("\n", 0, block.start(2)) + 1
        given = "".join(re.findall(r"<!--\s*given:(.*?)-->", comments, re.DOTALL))
        declarations, statements = _split(body, page, line)
        base = previous if re.search(r"<!--\s*continued\s*-->", comments) else Code()
        previous = Code(
            base.given + given,
            base.declarations + declarations,
            f"{base.statements}{{\n{statements}",  # Nested, so that it may declare a name again.
            base.open_scopes + 1,
        )
        yield line, previous


def _source(code: Code) -> str:
    """Leaves out the standard names that the block's own file-scope declarations replace."""
    outer = code.given + code.declarations
    while (flatter := re.sub(r"\([^()]*\)|\{[^{}]*\}", " ", outer)) != outer:
        outer = flatter
    declared = set(re.findall(r"(\w+)\s*[;,=]", outer))
    names = [
        line
        for line in (SUPPORT / "names.inc").read_text().splitlines()
        if line.rpartition(" ")[2].rstrip(";") not in declared
    ]
    includes = re.findall(r"^#include.*", code.declarations, re.MULTILINE)
    function = f"auto documented() {code.statements}" + "}" * code.open_scopes
    return "\n".join([*includes, *names, code.given, code.declarations, function, ""])


def _compile_each(scratch: Path, with_adapter: bool, *compiler: str) -> Steps:
    found = {}
    for page in manual.pages():
        for line, code in _blocks(page):
            if ("<spancl/adapters/" in code.declarations) == with_adapter:
                source = scratch / f"{page.stem}-{line}.cpp"
                source.write_text(_source(code))
                found[f"{page.relative_to(ROOT)}:{line}"] = functools.partial(
                    succeed, *compiler, "-fsyntax-only", source
                )
    return found


def _build_site(folder: Path) -> None:
    if faults := site.build(folder):
        raise CheckError("\n".join(faults))


def steps(scratch: Path) -> Steps:
    needs.provide(site.DOXYGEN)
    tools = Toolchain()
    # Unlike g++, clang++ can instantiate the library's templates once, for all blocks.
    compiler = [tools.clang, "-std=c++20", f"-I{INCLUDE_DIR}"]
    compiler += [*tools.gpu_includes, *tools.optional_includes]
    prelude = scratch / "prelude.pch"
    quietly(
        *compiler,
        "-fpch-instantiate-templates",
        "-xc++-header",
        SUPPORT / "prelude.hpp",
        "-o",
        prelude,
    )

    blocks = _compile_each(scratch, False, *compiler, "-include-pch", str(prelude))
    return {"site": functools.partial(_build_site, scratch / "site"), **blocks}


def adapter_steps(tools: Toolchain, libraries: Sequence[str], scratch: Path) -> Steps:
    compiler = [tools.clang, "-std=c++20", f"-I{INCLUDE_DIR}", "-DSPANCL_SEPARATE_COMPILATION"]
    compiler += [*tools.gpu_includes, *libraries]
    return _compile_each(scratch, True, *compiler, "-include", str(SUPPORT / "prelude.hpp"))
