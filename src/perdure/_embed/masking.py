"""Masking secrets in a part of a record. Only the whole record shows them: think of the middle of a key."""

import re
from collections import Counter
from typing import NamedTuple

from perdure._base.records import Hit
from perdure._base.redaction import redact
from perdure._storage.protocol import Reader

_WORD = re.compile(r"[^\W_]+")
_MASK = "[masked]"


class _Secrets(NamedTuple):
    """What redaction does to the words of one record."""

    removed: frozenset[str]
    removed_text: str
    """The same words in one string, in which to look for a word that was cut."""
    kept: frozenset[str]


class Masker:
    """It reads each record once, and lasts as long as the reader."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._secrets: dict[tuple[str, str], _Secrets] = {}

    def mask(self, hit: Hit, text: str, *, joined: bool = False) -> str:
        """Mask a text that was taken from the hit's record.

        If lines were `joined`, a word that is a secret anywhere in the record is masked everywhere.
        """
        removed, removed_text, kept = self._find_secrets(hit)

        def replace(match: re.Match[str]) -> str:
            word = match[0]
            is_secret = (joined and word in removed) if word in kept else word in removed_text
            return _MASK if is_secret else word

        text = redact(text)
        return _WORD.sub(replace, text) if removed else text

    def _find_secrets(self, hit: Hit) -> _Secrets:
        if (hit.collection, hit.id) not in self._secrets:
            record = self._reader.get(hit.collection, [hit.id]).get(hit.id) or hit
            whole = record.text or ""
            masked = redact(whole)
            kept = Counter(_WORD.findall(masked) if masked != whole else ())
            removed = Counter(_WORD.findall(whole)) - kept if kept else Counter()
            self._secrets[hit.collection, hit.id] = _Secrets(
                frozenset(removed), " ".join(removed), frozenset(kept)
            )
        return self._secrets[hit.collection, hit.id]
