"""What both back ends derive from a record, so that they find the same things.

The BM25 constants are here too, so that they also rank alike.
"""

import hashlib
import os
from collections.abc import Iterator, Sequence

from perdure._base import words
from perdure._base.filters import Scalar
from perdure._base.paths import is_whole_file
from perdure._base.records import Passage, Record

TOKENIZER = "porter unicode61 remove_diacritics 0 categories 'L* N* M*'"
"""The FTS5 tokenizer, which splits and stems words."""

# Prefixes of field names, so that a metadata key cannot collide with a list member or a tag.
VALUE, MEMBER, TAG = "=", "[", "#"
_SCALARS = (str, int, float)
# The first passage is indexed with the full title and tags. Later ones repeat only this many characters.
_REPEATED_CHARACTERS = 500

PassageRow = tuple[int | None, int, int, str, str]
"""The digest of the text to embed (or None), the first and last line, the heading and the text."""


def fields(record: Record) -> Iterator[tuple[str, Scalar]]:
    """What filters look at: each metadata value, list member and tag."""
    for name, value in record.metadata.items():
        if isinstance(value, _SCALARS):
            yield VALUE + name, value
        elif isinstance(value, list):
            yield from ((MEMBER + name, one) for one in value if isinstance(one, _SCALARS))
    for tag in record.tags:
        yield TAG, normalize_tag(tag)


def normalize_tag(tag: str) -> str:
    return tag.removeprefix("#").casefold()


def passages(
    record: Record, split: Sequence[Passage], *, embedded: bool
) -> Iterator[tuple[PassageRow, str, str]]:
    """Each passage's row, then its context and its text as the tokenizer takes them."""
    labels = _labels(record)
    for number, (text, first_line, last_line, heading) in enumerate(split):
        digest = _digest(words.format_for_model(record.title, heading, text)) if embedded else None
        most = _REPEATED_CHARACTERS if number else None
        context = words.format_context(record.title, heading)[:most] + labels[:most]
        yield (
            (digest, first_line, last_line, heading, text),
            context and words.prepare_for_index(context),
            words.prepare_for_index(text),
        )


def _labels(record: Record) -> str:
    """The words besides its title that a record is found by: its tags and the name of its file."""
    labels = "".join(f" {tag}" for tag in record.tags)
    if is_whole_file(record) and (name := os.path.basename(record.id)) != record.title:
        labels += f" {name}"
    return labels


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
