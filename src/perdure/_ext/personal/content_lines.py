"""The `NAME;PARAMETER=x:value` lines and BEGIN/END blocks that iCalendar and vCard files share.

Here a block stands or falls alone. icalendar gives nothing for a file that is cut short, and vobject stops
at lines that iPhones and Android phones write.
"""

import quopri
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from perdure._base.decoding import decode

_LINE = re.compile(r'(?:[\w-]++\.)?([\w-]++)((?:;(?:"[^"]*+"|[^;:])*+)*+)[ \t]*+:(.*)')
_PARAMETER = re.compile(r';(?:([\w-]++)=)?((?:"[^"]*+"|[^;])*+)')
_BREAK_IN_A_CHARACTER = re.compile(rb"\r?\n[ \t](?=[\x80-\xbf])")
_ESCAPED = re.compile(r"\\([\\;,:nN])")
_QUOTED_PRINTABLE = re.compile(r"[^:]*;(?:ENCODING=)?QUOTED-PRINTABLE", re.I)
_CARETS = {"^n": "\n", "^'": '"', "^^": "^"}  # RFC 6868.
_UNWANTED = frozenset(("PHOTO", "LOGO", "SOUND", "KEY", "ATTACH"))


class Line(NamedTuple):
    parameters: dict[str, str]
    value: str
    """As it is written, with its escapes."""

    @property
    def text(self) -> str:
        return _ESCAPED.sub(lambda match: "\n" if match[1] in "nN" else match[1], self.value).strip()

    def parts(self, separator: str) -> list[str]:
        pieces = re.findall(rf"((?:\\.?|[^\\{separator}])*+){separator}?", self.value)
        return [Line({}, piece).text for piece in pieces[:-1]]


@dataclass
class Block:
    name: str
    number: int
    """The line of the file on which it begins."""
    lines: dict[str, list[Line]] = field(default_factory=dict)
    inner: list["Block"] = field(default_factory=list)
    is_whole: bool = False

    def all(self, name: str) -> list[Line]:
        return [line for line in self.lines.get(name, ()) if line.value.strip()]

    def text(self, name: str) -> str:
        return next((line.text for line in self.all(name)), "")

    def phrase(self, name: str) -> str:
        return phrase(self.text(name))


def phrase(text: str) -> str:
    """One line, short enough for a title."""
    return " ".join(text.replace("\0", " ").split())[:500]


def read(data: bytes, items: tuple[str, ...]) -> tuple[list[Block], list[str]]:
    """The blocks named in `items`, which never nest, in the order in which they begin, and warnings."""
    # Writers fold lines after 75 bytes, even within a character.
    text, warnings = decode(data if b"\0" in data[:100] else _BREAK_IN_A_CHARACTER.sub(b"", data))
    blocks: list[Block] = []
    stack: list[Block] = []
    name = ""
    for number, written in _unfolded(text):
        if not (match := _LINE.match(written.lstrip("\ufeff"))):
            if stack and written.strip() and name not in _UNWANTED:  # Some do not indent a picture's lines.
                warnings.append(f"line {number} was skipped: it is not NAME:value")
            continue
        name, word = match[1].upper(), match[3][:40].strip().upper()
        if name == "BEGIN":
            block = Block(word, number)
            if word in items:
                stack = [one for one in stack[:1] if one.name == "VCALENDAR" != word]
                blocks.append(block)
            elif stack:
                stack[-1].inner.append(block)
            stack = [*stack[:8], block]
        elif name == "END":
            if word in (names := [one.name for one in stack]):
                stack[names.index(word)].is_whole = True
                del stack[names.index(word) :]
        elif stack and name not in _UNWANTED:
            stack[-1].lines.setdefault(name, []).append(_line(match[2], match[3]))
    return blocks, warnings


def _unfolded(text: str) -> Iterator[tuple[int, str]]:
    pieces: list[str] = []
    first, is_quoted = 0, False
    for number, line in enumerate(text.split("\n"), 1):
        if is_quoted and pieces[-1].endswith("=") and line.upper() != "END:VCARD":
            pieces[-1:] = [pieces[-1][:-1], line]
        elif pieces and line[:1] in (" ", "\t"):
            pieces.append(line[1:])
        elif line:
            if pieces:
                yield first, "".join(pieces)
            pieces, first, is_quoted = [line], number, bool(_QUOTED_PRINTABLE.match(line))
    yield first, "".join(pieces)


def _line(written: str, value: str) -> Line:
    parameters: dict[str, str] = {}
    for name, setting in _PARAMETER.findall(written):  # vCard 2.1 leaves out the names.
        name = name.upper() or ("ENCODING" if setting.upper() == "QUOTED-PRINTABLE" else "TYPE")
        parameters[name] = re.sub(r"\^[n'^]", lambda match: _CARETS[match[0]], setting.replace('"', ""))
    if parameters.get("ENCODING", "").upper() == "QUOTED-PRINTABLE":
        data = quopri.decodestring(value.encode())
        try:
            value = data.decode(parameters.get("CHARSET", "utf-8"))
        except (LookupError, ValueError):
            value = data.decode("cp1252", "replace")
        value = value.encode(errors="replace").decode().replace("\r\n", "\n").replace("\0", " ")
    return Line(parameters, value)
