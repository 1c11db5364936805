"""Reading the manual: its examples, its links and its headings. CONTRIBUTING.md has the conventions."""

import functools
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.token import Token

from perdure._cli import parsing

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
_NOT_RUN = re.compile(r"<!-- not run: \S.* -->\s*")
_CALL = re.compile(r"(?:^|[|&;(] *)(?:\w+=\S+ +)*(?:\S*/)?perdure(?= |$)")


class Example(NamedTuple):
    line: int
    language: str
    text: str
    runs: bool


def get_name(page: Path) -> str:
    return str(page.relative_to(ROOT))


@functools.cache
def parse(markdown: str) -> list[Token]:
    return MarkdownIt().enable("table").parse(markdown)


def _read_tokens(page: Path) -> list[Token]:
    return parse(page.read_text(encoding="utf-8"))


def find_code_spans(markdown: str) -> Iterator[tuple[str, str]]:
    """Each piece of inline code, with the heading of its table column, or "" outside a table's body."""
    headings: list[str] = []
    cell = 0
    for opening, token in pairwise(parse(markdown)):
        column = ""
        if opening.type == "table_open":
            headings, cell = [], 0
        elif opening.type == "th_open":
            headings.append(token.content)
        elif opening.type == "td_open":
            column, cell = headings[cell % len(headings)], cell + 1
        yield from ((child.content, column) for child in token.children or () if child.type == "code_inline")


def find_examples(page: Path) -> Iterator[Example]:
    tokens = _read_tokens(page)
    for before, token in pairwise([None, *tokens]):
        if token.type == "fence" and token.info in ("python", "console", "sh"):
            is_marked = before and before.type == "html_block" and _NOT_RUN.fullmatch(before.content)
            yield Example(token.map[0] + 1, token.info, token.content, token.info != "sh" and not is_marked)


def find_links(page: Path) -> Iterator[str]:
    for token in _read_tokens(page):
        for child in token.children or ():
            if child.type in ("link_open", "image"):
                yield child.attrs.get("href") or child.attrs["src"]


def find_anchors(page: Path) -> set[str]:
    """The anchors that GitHub makes from the headings."""
    tokens, found = _read_tokens(page), set()
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            name = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            found.add(next(one for n in range(999) if (one := f"{name}-{n}" if n else name) not in found))
    return found


def split_commands(console: str) -> list[tuple[str, str]]:
    """Each command of a console block, with what is shown under it."""
    before, *parts = re.split(r"(?m)^\$ ((?:.*\\\n)*.*)\n", console)
    assert not before, "A console block starts with `$ `."
    return list(zip(parts[::2], parts[1::2], strict=True))


def is_match(shown: str, printed: str) -> bool:
    """`...` stands for anything in a line, and alone on a line for any number of lines."""
    lines = [line.rstrip().replace("…", "...") for line in shown.strip("\n").split("\n")]
    pattern = "".join(
        r"(?:.*\n)*" if line.strip() == "..." else ".*".join(map(re.escape, line.split("..."))) + r" *\n"
        for line in lines
    )
    return bool(re.fullmatch(pattern, printed.replace("…", "...").strip("\n") + "\n"))


def parse_commands(script: str) -> list[str]:
    """Parse every call of perdure in some lines of shell, and return the commands' names."""
    names = []
    for line in script.replace("\\\n", " ").splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        for call in _CALL.finditer(line):
            lexer = shlex.shlex(line[call.end() :], posix=True, punctuation_chars="|&;<>)")
            lexer.whitespace_split, lexer.commenters = True, ""
            words = []
            while (word := lexer.get_token()) is not None and not re.fullmatch(r"[|&;<>)]+", word):
                words.append(word)
            if not {"--help", "--version"} & {*words}:
                names.append(parsing.parse(words)[0].__name__.removesuffix("_command"))
    return names
