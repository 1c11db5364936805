"""Extracts the text of Office Open XML parts. Word, PowerPoint and Excel share most of their elements."""

import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping

from perdure._ingest.readers import dispatch, package, superscripts
from perdure._ingest.readers.package import Event

_CHARACTERS = {
    **dict.fromkeys(("tab", "ptab", "br", "cr", "p", "rt", "/rt", "oMath", "/oMath", "/fName", "/nary"), " "),
    "/tc": " | ",
    "noBreakHyphen": "-",
    "rad": "√",
    "/mr": "; ",
    "nary": " ",
}
# The parts of a formula, with what is written before each.
_OPERANDS = {"num": " ", "den": "/", "sup": "^", "sub": "_", "lim": "_", "deg": ""}
_TEXT_ENDS = ("/t", "/text", "/v")
_LINE_ENDS = ("/p", "/tr", "/si", "/comment", "/threadedComment", "/cm", "/ser")
# Duplicate content for older programs, and content that tracked changes removed.
_SKIPPED_ELEMENTS = ("Fallback", "moveFrom", "pPrChange", "rPrChange", "rPh")
_SHIFTS = {"superscript": superscripts.RAISED, "subscript": superscripts.LOWERED}
_SYMBOL_FONT = str.maketrans(
    "abcdefghiklmnopqrstuwxyzDFGLPQSWY\xa3\xb3\xb4\xb8\xb9\xbb\xae\xa5",
    "αβχδεφγηικλμνοπθρστυωξψζΔΦΓΛΠΘΣΩΨ≤≥×÷≠≈→∞",
)
# The kinds of linked parts that hold words, and of those that are documents of their own.
_TEXT_PARTS = ("header", "footer", "footnotes", "endnotes", "comments", "threadedComment", "notesSlide",
               "chart", "diagramData", "drawing")  # fmt: skip
_EMBEDDED_PARTS = ("aFChunk", "package", "oleObject")


def read_linked(archive: zipfile.ZipFile, part: str, warnings: list[str]) -> Iterator[str]:
    """Yield the lines of the headers, notes, comments, charts and embedded files of a part."""
    for _, kind, linked in dict.fromkeys(link._replace(id="") for link in package.list_links(archive, part)):
        if kind in _TEXT_PARTS:
            yield from extract_lines(package.parse_events(archive, linked))
        if kind == "drawing":
            for chart in (link for link in package.list_links(archive, linked) if link.kind == "chart"):
                yield from extract_lines(package.parse_events(archive, chart.part))
        elif kind in _EMBEDDED_PARTS:
            yield dispatch.read_embedded(linked, package.read_part(archive, linked), warnings)


def parse_outline_level(value: str) -> int:
    return int(value) + 1 if re.fullmatch("[0-8]", value) else 0


def extract_lines(events: Iterable[Event], levels: Mapping[str, int] | None = None) -> Iterator[str]:
    """Yield a line for each paragraph or table row. `levels` gives the styles of headings, which get `#`."""
    words: list[str] = []
    operands: list[int] = []
    level = rows = hidden = formulas = 0
    shift = ""
    for name, text, attributes in events:
        if name.lstrip("/") in _SKIPPED_ELEMENTS:
            hidden += -1 if name[0] == "/" else 1
        if hidden:
            continue
        value = attributes.get("val", "")
        words += [_CHARACTERS[name]] if name in _CHARACTERS else []
        if name in _TEXT_ENDS:
            words.append(
                f"{shift}{text}{superscripts.END}" if shift else text if name == "/t" else f"{text} "
            )
        elif name in ("r", "/r", "p"):
            shift = ""
        elif name == "vertAlign":
            shift = _SHIFTS.get(value, "")
        elif name == "rPr" and attributes.get("baseline", "0").strip("0%"):
            shift = superscripts.LOWERED if attributes["baseline"][0] == "-" else superscripts.RAISED
        elif name == "sym":
            words.append(_read_symbol(attributes))
        elif name in ("docPr", "cNvPr", "textpath"):  # A picture's description, or a watermark.
            words.append(f" {attributes.get('descr') or attributes.get('string', '')} ")
        elif name == "pStyle":
            level = (levels or {}).get(value, 0)
        elif name == "outlineLvl":
            level = parse_outline_level(value)
        elif name in ("tr", "/tr"):
            rows += -1 if name[0] == "/" else 1
        elif name in ("oMath", "/oMath"):
            formulas += -1 if name[0] == "/" else 1
        elif formulas:
            _add_to_formula(name, value, words, operands)
        if name in _LINE_ENDS and not rows:
            if line := format_line("".join(words), level if name == "/p" else 0):
                yield line
            words, level = [], 0
    if line := format_line("".join(words)):
        yield line


def _add_to_formula(name: str, value: str, words: list[str], operands: list[int]) -> None:
    if name in _OPERANDS:
        operands.append(len(words))
    elif name[1:] in _OPERANDS and operands:
        start = operands.pop()
        if operand := "".join(words[start:]).strip():
            words[start:] = [_OPERANDS[name[1:]], operand if operand.isalnum() else f"({operand})"]
    elif name in ("d", "/d"):
        words.append("(" if name == "d" else ")")
    elif name == "chr":
        words.append(value)
    elif name == "e" and words and words[-1][-1:].isalnum():
        words.append(" ")
    if name in ("/f", "/sSup", "/sSub", "/sSubSup"):
        words.append(" ")


def _read_symbol(attributes: dict[str, str]) -> str:
    code = attributes.get("char", "")
    if attributes.get("font") != "Symbol" or not re.fullmatch("[0-9A-Fa-f]{2}[2-7A-Fa-f][0-9A-Fa-f]", code):
        return " "
    return chr(int(code[2:], 16)).translate(_SYMBOL_FONT)


def format_line(words: str, level: int = 0) -> str:
    """Give a heading its `#` marks, and indent any other line that would look like one."""
    line = " ".join(superscripts.resolve(words).split()).rstrip(" |")
    if line and level:
        return f"{'#' * min(level, 6)} {line}"
    return " " + line if line.startswith("#") else line
