"""What both back ends derive from a record, so that they find the same things.

The BM25 constants are here too, so that they also rank alike.
"""

import hashlib
import os
import unicodedata
from collections.abc import Iterator, Sequence

from perdure._base import spellings, word_forms, words
from perdure._base.escapes import reveal_words
from perdure._base.filters import Scalar
from perdure._base.paths import is_whole_file
from perdure._base.records import Passage, Record
from perdure._base.session_parts import STEPS_HEADING

TOKENIZER = "porter unicode61 remove_diacritics 0 categories 'L* N* M*'"
"""The FTS5 tokenizer, which splits and stems words."""
PREFIX_MARK = "*"
"""Ends a term for `Reader.matches` that stands for every token that starts with it."""
FOLDER_KEY = "in_folder"
"""The metadata key for the folders that a file is in, below its root or project."""

# Prefixes of field names, so that a metadata key cannot collide with a list member or a tag.
VALUE, MEMBER, TAG = "=", "[", "#"
_SCALARS = (str, int, float)
_TAG_DEPTH = 10
# The first passage is indexed with the full title and tags. Later ones repeat only this many characters.
_REPEATED_CHARACTERS = 500

PassageRow = tuple[int | None, int, int, str, str]
"""The digest of the text to embed (or None), the first and last line, the heading and the text."""


def fields(record: Record) -> list[tuple[str, Scalar]]:
    """What filters look at: each metadata value, list member and tag."""
    found: list[tuple[str, Scalar]] = []
    for name, value in record.metadata.items():
        if isinstance(value, _SCALARS):
            found.append((VALUE + name, value))
        elif isinstance(value, list):
            found += _list_members(name, value)
    return found + _list_tags(record.tags) if record.tags else found


def _list_members(name: str, values: list[object]) -> list[tuple[str, Scalar]]:
    return [(MEMBER + name, one) for one in values if isinstance(one, _SCALARS)]


def _list_tags(tags: list[str]) -> list[tuple[str, Scalar]]:
    nested = (normalize_tag(tag).split("/", _TAG_DEPTH) for tag in tags)
    with_parents = ("/".join(parts[: depth + 1]) for parts in nested for depth in range(len(parts)))
    return [(TAG, tag) for tag in dict.fromkeys(with_parents)]


def normalize_tag(tag: str) -> str:
    """An emoji is the same tag with and without the selector that asks for colour."""
    return unicodedata.normalize("NFC", tag.removeprefix("#").casefold().replace("\ufe0f", ""))


def passages(
    record: Record, split: Sequence[Passage], *, embedded: bool
) -> Iterator[tuple[PassageRow, str, str]]:
    """Each passage's row, then its context and its text as the tokenizer takes them."""
    labels = _labels(record)
    for number, (text, first_line, last_line, heading) in enumerate(split):
        by_word_only = not embedded or (record.kind == "session" and heading == STEPS_HEADING)
        digest = None if by_word_only else digest_passage(record.title, heading, text)
        most = _REPEATED_CHARACTERS if number else None
        context = words.format_context(record.title, heading)[:most] + labels[:most]
        shown = reveal_words(text)
        is_plain_code = record.kind == "code" and shown.isascii()
        forms, context_forms = ([], []) if is_plain_code else word_forms.list_index_forms(shown, context)
        yield (
            (digest, first_line, last_line, heading, text),
            context and _prepare(context, context_forms),
            _prepare(shown, forms),
        )


def _prepare(text: str, forms: list[str]) -> str:
    return " ".join([words.prepare_for_index(text), *spellings.list_spellings(text), *forms])


def _labels(record: Record) -> str:
    """The words besides its title that a record is found by: its tags, file name and folders."""
    labels = " ".join(["", *record.tags])
    if is_whole_file(record) and (name := os.path.basename(record.id)) != record.title:
        labels += f" {name}"
    if isinstance(folders := record.metadata.get(FOLDER_KEY), str):
        labels += f" {folders}"
    return labels


def digest_passage(title: str | None, heading: str, text: str) -> int:
    """The key of a passage's embedding."""
    return _digest(words.format_for_model(title, heading, text))


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


# A word in a title or a heading counts this many times a word of the text.
CONTEXT_WEIGHT = 2.0
# BM25's k1 and b. In a whole record, repeats of a word saturate more slowly.
PASSAGE_SATURATION, RECORD_SATURATION = 1.2, 4.0
LENGTH_WEIGHT = 0.5
# The weight of a query word that occurs nowhere, relative to one that occurs once. It lowers every score.
MISSING_WEIGHT = 0.5
# Candidates are chosen from this many times their number, so that one long record cannot supply them all.
CANDIDATE_FACTOR = 10
