"""Splits a record into passages. It uses only the stored record, so passages can always be rebuilt."""

import re
from itertools import pairwise

from perdure._base.outlines import CodePassages, Outline
from perdure._base.records import Passage, Record, first_line
from perdure._ingest.formats import detect_language, is_code
from perdure._ingest.languages import GRAMMARS
from perdure._ingest.split import spans

# A dialogue changes subject every few turns, and one vector for several subjects matches none of them well.
_DIALOGUE_WINDOW = 100 * spans.TOKEN

_SPEAKER = re.compile(rb"^(?:\[[^\]\n]{1,30}\] ?)?([^\s:#*>|-][^\n:]{0,29}): ", re.M)
_SAMPLE_BYTES = 4000
_MIN_TURNS_PER_SPEAKER = 3


def _is_dialogue(data: bytes, start: int, end: int) -> bool:
    """Whether most lines have the form `Name: words` with a few names, as in chat and meeting exports."""
    sample = data[start : min(end, start + _SAMPLE_BYTES)]
    turns = _SPEAKER.findall(sample)
    speakers = len(set(turns))
    if speakers < 2 or len(turns) < _MIN_TURNS_PER_SPEAKER * speakers:
        return False
    return 2 * len(turns) > sum(1 for line in sample.split(b"\n") if line.strip())


# No ASCII text this short can overflow the window, since a token takes at least one character.
_ALWAYS_FITS_CHARACTERS = 250


def split_record(record: Record) -> list[Passage]:
    """Return slices of the text, in order, that cover each non-blank character once and fit the model.

    Those of a code record also carry its outline.
    """
    text = record.text
    if not text:
        return []
    if record.kind == "session":
        from perdure._ingest.split.sessions import split_session

        if (exchanges := split_session(record)) is not None:
            return exchanges
    name = _choose_language(record, text)
    if name in ("markdown", "text") and _is_one_plain_passage(text):
        return _make_passage(text, first_line(record), "")
    data = spans.encode(text)
    found, outline = _read_structure(data, name)
    sections = [(0, ""), *found, (len(data), "")]
    passages = []
    line = first_line(record)
    for (start, heading), (section_end, _) in pairwise(sections):
        room = spans.WINDOW - spans.weigh(spans.encode(heading))
        if not is_code(name) and _is_dialogue(data, start, section_end):
            room = _DIALOGUE_WINDOW
        for end in spans.find_breaks(data, start, section_end, room):
            piece = spans.decode(data[start:end])
            passages += _make_passage(piece, line, heading)
            line += piece.count("\n")
            start = end
    return CodePassages(passages, outline) if record.kind == "code" and passages else passages


def _choose_language(record: Record, text: str) -> str:
    if record.source is None:
        return "code" if record.kind == "code" else "markdown"
    name = detect_language(record.source, text)
    if record.kind == "code":
        return name if is_code(name) else "code"
    # A memory or an import may name any source. Only a record read from the file is in the file's format.
    return name if record.kind == "note" and record.id.endswith(record.source) else "markdown"


def _is_one_plain_passage(text: str) -> bool:
    if text[0] in "# " or ("\n" in text and ("#" in text or "=" in text or "--" in text)):
        return False
    if len(text) <= _ALWAYS_FITS_CHARACTERS and text.isascii():
        return True
    return spans.weigh(spans.encode(text)) <= spans.WINDOW


def _read_structure(data: bytes, name: str) -> tuple[list[spans.Section], Outline]:
    unparsed = Outline("", [], [], {})
    if name in GRAMMARS:
        from perdure._ingest.split import code, tags

        if not ((root := code.parse(data, name)) and (found := tags.read(data, root, name))):
            return [], unparsed
        return code.find_sections(data, root, name, found.headings), found.outline
    from perdure._ingest.split import headings

    return headings.find_sections(data, name), unparsed


def _make_passage(piece: str, line: int, heading: str) -> list[Passage]:
    """Strip the blank lines around a piece, but keep the indentation of its first line."""
    piece = piece.rstrip()
    if not piece:
        return []
    if piece[0].isspace():
        start = piece.rfind("\n", 0, len(piece) - len(piece.lstrip())) + 1
        line += piece.count("\n", 0, start)
        piece = piece[start:]
    return [Passage(piece, line, line + piece.count("\n"), heading)]
