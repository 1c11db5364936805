"""The words of an HTML page, each on the line where the source has it, with headings marked by `#`.

The standard library's parser takes quadratic time on unclosed tags in many releases, and those that build
a tree do not say on which line a text stands. So tags are found here.
"""

import re
from collections.abc import Iterator
from html import unescape

from perdure._ingest.readers.document import Document

# Every branch succeeds once begun, at the end of the page if need be, so nothing is scanned twice.
_MARKUP = re.compile(
    r"""<!--.*?(?:-->|\Z)
      | <(?P<hidden>script|style|template)(?=[\s>]).*?(?:</(?P=hidden)\s*+>|\Z)
      | <(?P<tag>/?[a-z][^\s/>]*+)(?:=\s*+"[^"<]*+"|=\s*+'[^'<]*+'|[^>])*+>?
      | <[!?][^>]*+>?""",
    re.I | re.S | re.VERBOSE,
)
_HEADING = re.compile("h[1-6]")
_INLINE = re.compile(
    "/?(?:a|abbr|b|big|cite|code|em|font|i|kbd|mark|s|small|span|strong|su[bp]|tt|u|var|wbr)"
)
_LONG_NUMBER = re.compile(r"&#\d{10,}")


def read(source: str) -> Document:
    lines: list[list[str]] = [[]]
    marks: dict[int, str] = {}
    title: list[str] = []
    inside = ""
    for number, words, tag in _pieces(source):
        if inside == "title":
            title.append(words)
        if words.strip() and not _HEADING.fullmatch(inside):
            _advance(lines, marks, number)
        lines[-1].append(words)
        if _HEADING.fullmatch(tag):
            _advance(lines, marks, max(number, len(lines)) if "".join(lines[-1]).strip() else number)
            marks[len(lines) - 1] = "#" * int(tag[1]) + " "
            inside = tag
        elif tag == "title" and not title:
            inside = tag
        elif tag and not _INLINE.fullmatch(tag):
            lines[-1].append(" ")
            if tag != "br" and (tag[0] == "/" or tag == "p"):
                inside = ""
    text = "\n".join(_line("".join(parts), marks.get(number, "")) for number, parts in enumerate(lines))
    return Document(text, title=" ".join(title))


def _pieces(source: str) -> Iterator[tuple[int, str, str]]:
    """Each stretch of text on one line: its line from 0, its words, and the tag that follows it."""
    number = at = 0
    for markup in _MARKUP.finditer(source + "<!>"):
        *earlier, last = _LONG_NUMBER.sub("\ufffd", source[at : markup.start()]).split("\n")
        for words in earlier:
            yield number, unescape(words) + " ", ""
            number += 1
        yield number, unescape(last), (markup["tag"] or "").lower()
        number += markup[0].count("\n")
        at = markup.end()


def _advance(lines: list[list[str]], marks: dict[int, str], number: int) -> None:
    """Go on to line `number`. A heading needs a line to itself, so the text may run ahead of the source."""
    if len(lines) - 1 in marks:
        number = max(number, len(lines))
    lines.extend([] for _ in range(number + 1 - len(lines)))


def _line(words: str, mark: str) -> str:
    words = " ".join(words.split())
    if mark and words:
        return mark + words.rstrip("¶ ")
    return " " + words if words.startswith("#") else words
