"""Finds the keywords, strings, comments and names in code, as ranges that the page colours."""

import functools
import time
from typing import NamedTuple

from pygments import lexers
from pygments.lexer import Lexer
from pygments.token import Token
from pygments.util import ClassNotFound

from perdure._ingest.formats import detect_language

# The first entry that a token belongs to gives its class.
_CLASSES = (
    (Token.Comment.Preproc, "keyword"),
    (Token.Comment, "comment"),
    (Token.String.Doc, "comment"),
    (Token.String, "string"),
    (Token.Number, "number"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Name.Tag, "keyword"),
    (Token.Name.Function, "defined"),
    (Token.Name.Class, "defined"),
    (Token.Name, "identifier"),
    (Token.Generic.Inserted, "string"),
    (Token.Generic.Deleted, "deleted"),
)
# Some lexers take time that is quadratic in the length of a line, or in the number of unclosed comments.
# What is beyond these limits stays uncoloured.
_LONGEST_LINE, _SECONDS = 2000, 2.0


class Colours(NamedTuple):
    ranges: list[tuple[int, int, str]]
    """Offsets count as JavaScript does, an emoji as two."""
    is_whole: bool


def find_colours(text: str, name: str) -> Colours:
    """`name` is a file's or a language's."""
    if (lexer := _find_lexer(name, text)) is None:
        return Colours([], True)
    kept = "\n".join(one if len(one) <= _LONGEST_LINE else " " * _measure(one) for one in text.split("\n"))
    ranges: list[tuple[int, int, str]] = []
    start, deadline = 0, time.thread_time() + _SECONDS
    for _, token, piece in lexer.get_tokens_unprocessed(kept + "\n"):
        if time.thread_time() > deadline:
            return Colours(ranges, False)
        end = start + _measure(piece)
        if (colour := _classify(token)) and piece.strip():
            ranges.append((start, end, colour))
        start = end
    return Colours(ranges, kept == text)


def _find_lexer(name: str, text: str) -> Lexer | None:
    if lexer := lexers.find_lexer_class_for_filename(name.rpartition("/")[2], text[:2000]):
        return lexer()
    for language in (name, detect_language(name, text)):
        try:
            return lexers.get_lexer_by_name(language)
        except ClassNotFound:
            continue
    return None


@functools.cache
def _classify(token: tuple[str, ...]) -> str | None:
    return next((colour for parent, colour in _CLASSES if token in parent), None)


def _measure(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2
