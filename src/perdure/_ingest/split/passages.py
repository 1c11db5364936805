"""Transcripts of people talking, as chat exports and meeting tools write them: `Name: words`, a line each.

Records become passages. It takes the stored record alone, so that passages can always be rebuilt.
"""

import re
from itertools import pairwise

from perdure._base.records import Passage, Record, first_line
from perdure._ingest.split import spans
from perdure._ingest.split.languages import GRAMMARS, is_code, language

# Talk changes its subject every few turns, and one vector for several subjects is close to none of them.
WINDOW = 100 * spans.TOKEN

_SPEAKER = re.compile(rb"^(?:\[[^\]\n]{1,30}\] ?)?([^\s:#*>|-][^\n:]{0,29}): ", re.M)
_SAMPLE_BYTES = 4000
_TURNS_A_SPEAKER = 3


def is_dialogue(data: bytes, start: int, end: int) -> bool:
    """Whether most lines begin with one of a few names."""
    sample = data[start : min(end, start + _SAMPLE_BYTES)]
    turns = _SPEAKER.findall(sample)
    speakers = len(set(turns))
    if speakers < 2 or len(turns) < _TURNS_A_SPEAKER * speakers:
        return False
    return 2 * len(turns) > sum(1 for line in sample.split(b"\n") if line.strip())


# No ASCII text this short can overflow the window, since a token takes at least one character.
_SURELY_FITS = 250


def split_record(record: Record) -> list[Passage]:
    """Slices of the text, in order, that hold every non-blank character once and fit the model's window."""
    text = record.text
    if not text:
        return []
    name = _language(record, text)
    if name in ("markdown", "text") and _is_one_plain_passage(text):
        return _passage(text, first_line(record), "")
    data = spans.encode(text)
    sections = [(0, ""), *_sections(data, name), (len(data), "")]
    passages = []
    line = first_line(record)
    for (start, heading), (section_end, _) in pairwise(sections):
        room = spans.WINDOW - spans.weight(spans.encode(heading))
        if not is_code(name) and is_dialogue(data, start, section_end):
            room = WINDOW
        for end in spans.ends(data, start, section_end, room):
            piece = spans.decode(data[start:end])
            passages += _passage(piece, line, heading)
            line += piece.count("\n")
            start = end
    return passages


def _language(record: Record, text: str) -> str:
    if record.source is None:
        return "code" if record.kind == "code" else "markdown"
    name = language(record.source, text)
    if record.kind == "code":
        return name if is_code(name) else "code"
    # A memory or an import may name any source, but only a file's record is in that file's format.
    return name if record.kind == "note" and record.id.endswith(record.source) else "markdown"


def _is_one_plain_passage(text: str) -> bool:
    if text[0] in "# " or ("\n" in text and ("#" in text or "=" in text or "--" in text)):
        return False
    if len(text) <= _SURELY_FITS and text.isascii():
        return True
    return spans.weight(spans.encode(text)) <= spans.WINDOW


def _sections(data: bytes, name: str) -> list[spans.Section]:
    if name in GRAMMARS:
        from perdure._ingest.split import code

        return code.sections(data, name)
    from perdure._ingest.split import headings

    return headings.sections(data, name)


def _passage(piece: str, line: int, heading: str) -> list[Passage]:
    """The piece without the blank lines around it. Its first line keeps its indentation."""
    piece = piece.rstrip()
    if not piece:
        return []
    if piece[0].isspace():
        start = piece.rfind("\n", 0, len(piece) - len(piece.lstrip())) + 1
        line += piece.count("\n", 0, start)
        piece = piece[start:]
    return [Passage(piece, line, line + piece.count("\n"), heading)]
