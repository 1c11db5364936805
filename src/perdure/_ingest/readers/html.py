"""Reads the text of an HTML page, keeping its source line numbers, with headings marked by `#`.

Tags are found with a regular expression. In many releases the standard library's parser takes quadratic time
on unclosed tags, and the parsers that build a tree do not report line numbers.
"""

import re
from collections.abc import Iterator
from html import unescape

from perdure._base.decoding import decode
from perdure._ingest.readers import superscripts
from perdure._ingest.readers.document import Document

# Once a branch starts it always matches, up to the end of the page if needed, so nothing is scanned twice.
_MARKUP = re.compile(
    r"""<!--.*?(?:-->|\Z)
      | <(?P<hidden>script|style|template)(?=[\s>])(?![^>]{0,300}/>).*?(?:</(?P=hidden)\s*+>|\Z)
      | <(?P<tag>/?[a-z][^\s/>]*+)(?:=\s*+"[^"<]*+"|=\s*+'[^'<]*+'|[^>])*+>?
      | <[!?][^>]*+>?""",
    re.I | re.S | re.VERBOSE,
)
_HEADING = re.compile("h[1-6]")
_INLINE = re.compile(
    "/?(?:a|abbr|b|bd[io]|big|cite|code|dfn|em|font|i|ins|kbd|mark|s|samp|small|span|strong|su[bp]|tt|u|var"
    "|wbr)"
)
_SCRIPTS = {
    "sup": superscripts.RAISED,
    "sub": superscripts.LOWERED,
    "/sup": superscripts.END,
    "/sub": superscripts.END,
}
_SHOWN_ATTRIBUTE = re.compile(r"""\s(?:alt|value|placeholder)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)')""", re.I)
_NOT_SHOWN = re.compile(r"""type\s*+=\s*+["']?(?:hidden|password)""", re.I)
_LONG_NUMBER = re.compile(r"&#\d{10,}")


def read(path: str, data: bytes) -> Document:
    source, warnings = decode(data)
    lines: list[list[str]] = [[]]
    prefixes: dict[int, str] = {}
    title: list[str] = []
    inside = ""
    for number, words, tag in _tokenize(source):
        if inside == "title":
            title.append(words)
        if words.strip() and not _HEADING.fullmatch(inside):
            _advance(lines, prefixes, number)
        lines[-1].append(words)
        if _HEADING.fullmatch(tag):
            _advance(lines, prefixes, max(number, len(lines)) if "".join(lines[-1]).strip() else number)
            prefixes[len(lines) - 1] = "#" * int(tag[1]) + " "
            inside = tag
        elif tag == "title" and not title:
            inside = tag
        elif tag and not _INLINE.fullmatch(tag):
            lines[-1].append(" ")
            if tag != "br" and (tag[0] == "/" or tag == "p"):
                inside = ""
    text = "\n".join(
        _format_line("".join(parts), prefixes.get(number, "")) for number, parts in enumerate(lines)
    )
    return Document(text, title=" ".join(title), warnings=warnings)


def read_blocks(data: bytes) -> str:
    return to_blocks(decode(data)[0])


def to_blocks(source: str) -> str:
    """For HTML whose source nobody sees: a line for each block, with `>` before the lines of a quotation."""
    lines: list[str] = []
    words: list[str] = []
    prefix, quotes = "", 0
    for _, text, tag in _tokenize(source + "<p>"):
        words.append(text)
        if tag in ("/td", "/th"):
            words.append(" | ")
        elif tag and tag not in ("td", "th", "img") and not _INLINE.fullmatch(tag):
            if tag != "/title" and (line := _format_line("".join(words), prefix).rstrip(" |")):
                lines.append("> " + line if quotes else line)
            words, prefix = [], "#" * int(tag[1]) + " " if _HEADING.fullmatch(tag) else ""
            quotes = max(0, quotes + (tag == "blockquote") - (tag == "/blockquote"))
    return "\n".join(lines)


def _tokenize(source: str) -> Iterator[tuple[int, str, str]]:
    """Yield each run of text within a line: its line number from 0, its text, and the tag that follows."""
    number = at = 0
    for markup in _MARKUP.finditer(source + "<!>"):
        *earlier, last = _LONG_NUMBER.sub("\ufffd", source[at : markup.start()]).split("\n")
        for words in earlier:
            yield number, unescape(words) + " ", ""
            number += 1
        tag = (markup["tag"] or "").lower()
        if tag in ("img", "input") and not _NOT_SHOWN.search(markup[0]):
            for shown in _SHOWN_ATTRIBUTE.findall(markup[0]):
                last += f" {_LONG_NUMBER.sub('', ''.join(shown))} "
        yield number, unescape(last) + _SCRIPTS.get(tag, ""), tag
        number += markup[0].count("\n")
        at = markup.end()


def _advance(lines: list[list[str]], prefixes: dict[int, str], number: int) -> None:
    """Move to line `number`. A heading needs its own line, so the output may get ahead of the source."""
    if len(lines) - 1 in prefixes:
        number = max(number, len(lines))
    lines.extend([] for _ in range(number + 1 - len(lines)))


def _format_line(words: str, prefix: str) -> str:
    words = " ".join(superscripts.resolve(words).split())
    if prefix and words:
        return prefix + words.rstrip("¶ ")
    return " " + words if words.startswith("#") else words
