"""Parses the `NAME;PARAMETER=x:value` lines and BEGIN/END blocks of iCalendar and vCard files.

A broken block does not affect the others. icalendar returns nothing for a truncated file, and vobject stops
at lines that iPhones and Android phones write.
"""

import quopri
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from perdure._base.decoding import decode, decode_as_is

_LINE = re.compile(r'(?:[\w-]++\.)?([\w-]++)((?:;(?:"[^"]*+"|[^;:])*+)*+)[ \t]*+:(.*)')
_PARAMETER = re.compile(r';(?:([\w-]++)=)?((?:"[^"]*+"|[^;])*+)')
_BREAK_IN_A_CHARACTER = re.compile(rb"\r?\n[ \t](?=[\x80-\xbf])")
_ESCAPED = re.compile(r"\\([\\;,:nN])")
_QUOTED_PRINTABLE = re.compile(r"[^:]*;(?:ENCODING=)?QUOTED-PRINTABLE", re.I)
_CARETS = {"^n": "\n", "^'": '"', "^^": "^"}  # RFC 6868.
_BINARY_PROPERTIES = frozenset(("PHOTO", "LOGO", "SOUND", "KEY", "ATTACH"))


class Line(NamedTuple):
    parameters: dict[str, str]
    value: str
    """As it is written, with its escapes."""
    group: str = ""
    """The prefix that ties lines together, as in `item1.TEL`."""

    @property
    def text(self) -> str:
        return _ESCAPED.sub(lambda match: "\n" if match[1] in "nN" else match[1], self.value).strip()

    def split(self, separator: str) -> list[str]:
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

    def get_all(self, name: str) -> list[Line]:
        return [line for line in self.lines.get(name, ()) if line.value.strip()]

    def get_text(self, name: str) -> str:
        return next((line.text for line in self.get_all(name)), "")

    def get_one_line(self, name: str) -> str:
        return to_one_line(self.get_text(name))


def to_one_line(text: str) -> str:
    """Reduce text to one line that is short enough for a title."""
    return " ".join(text.replace("\0", " ").split())[:500]


def read(data: bytes, items: tuple[str, ...]) -> tuple[list[Block], list[str]]:
    """Return the blocks named in `items`, which never nest, in file order, and a list of warnings."""
    # Writers fold lines after 75 bytes, even within a character.
    text, warnings = decode(_BREAK_IN_A_CHARACTER.sub(b"", data))
    blocks: list[Block] = []
    stack: list[Block] = []
    name = ""
    for number, written in _unfold_lines(text):
        if not (match := _LINE.match(written.lstrip("\ufeff"))):
            # Some programs do not indent the lines of a picture.
            if stack and written.strip() and name not in _BINARY_PROPERTIES:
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
        elif stack and name not in _BINARY_PROPERTIES:
            group = match.string[: match.start(1)].lower()
            stack[-1].lines.setdefault(name, []).append(_parse_line(match[2], match[3], group))
    return blocks, warnings


def _unfold_lines(text: str) -> Iterator[tuple[int, str]]:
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


def _parse_line(written: str, value: str, group: str) -> Line:
    parameters: dict[str, str] = {}
    types = []
    for name, setting in _PARAMETER.findall(written):  # vCard 2.1 leaves out the names.
        name = name.upper() or ("ENCODING" if setting.upper() == "QUOTED-PRINTABLE" else "TYPE")
        setting = re.sub(r"\^[n'^]", lambda match: _CARETS[match[0]], setting.replace('"', ""))
        if name == "TYPE":  # It may be repeated.
            types.append(setting)
        else:
            parameters[name] = setting
    if types:
        parameters["TYPE"] = ",".join(types)
    if parameters.get("ENCODING", "").upper() == "QUOTED-PRINTABLE":
        data = quopri.decodestring(value.encode())
        try:
            value = data.decode(parameters["CHARSET"])
        except (LookupError, ValueError):  # The charset is missing, unknown or wrong.
            value, _ = decode_as_is(data)
        value = value.encode(errors="replace").decode().replace("\r\n", "\n").replace("\0", " ")
    return Line(parameters, value, group)
