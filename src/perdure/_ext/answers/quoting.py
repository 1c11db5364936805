"""Which passages bear on a question, and which of their sentences answer it."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from perdure._base import words
from perdure._base.records import Hit
from perdure._ext.answers.citations import defused
from perdure._storage.protocol import Reader

# A passage bears on a question from this cosine on, or from the lower one if it shares a telling word.
# Without a model it needs half of the question's words, weighed by their rarity.
_CLOSE = 0.40
_FAIRLY_CLOSE = 0.22
_ENOUGH_WORDS = 0.5
_MOST_QUOTES = 4
_NEARLY_AS_GOOD = 0.7
_QUOTE_CHARACTERS = 500
_MOST_TERMS = 48
# Words that frame a question, and that its answer has no reason to hold.
_FILLER = frozenset(
    """tell show find know remember recall remind say said write wrote note notes mention mentioned anything
    everything something thing things happen happened happening going got get much many long often please
    again else also all up out not no""".split()  # noqa: SIM905
)
_SENTENCE_END = re.compile(
    r"(?<!\b[A-Z]\.)(?<!\b[DMS]r\.)(?<!\bM[rs]s\.)(?<!\b(?:Ms|St|vs|No)\.)(?<!\.[a-z]\.)(?<=[.!?])\s+(?![a-z])"
    r"|(?<=[。！？])"
)
_BLOCK_START = re.compile(r"\n(?=\s*+(?:\n|[-*+>|] |\d++[.)] |[\w ]{1,30}: ))")
_DECORATION = re.compile(r"(?m)\A---\n(?s:.*?)\n---$|^#{1,6} .*|^\s*(?:```|~~~).*")


class Quote(NamedTuple):
    hit: Hit
    text: str


Closeness = Callable[[list[Quote]], Sequence[float]]
"""The cosine between the question and each of some texts."""


class Question:
    def __init__(self, reader: Reader, text: str) -> None:
        total = reader.passage_count()
        self._weights = {
            words.stem(word): math.log(1 + (total + 1) / max(1, reader.frequency(word, 2000)))
            for word in telling_words(text)[:_MOST_TERMS]
        }

    def share_in(self, text: str) -> float:
        held = self._weights.keys() & map(words.stem, words.split(words.indexed(text)))
        return sum(self._weights[stem] for stem in held) / (sum(self._weights.values()) or 1)

    def is_answered_by(self, hit: Hit) -> bool:
        share = self.share_in(words.for_model(hit.title, hit.heading, hit.text or ""))
        if hit.cosine is None or share > 0.999:
            return share >= _ENOUGH_WORDS
        return hit.cosine >= (_FAIRLY_CLOSE if share >= _ENOUGH_WORDS / 2 else _CLOSE)

    def quotes(self, hits: Sequence[Hit], closeness: Closeness | None) -> list[Quote]:
        """The best sentences, by passage and then in the order in which they were written."""
        found = [Quote(hit, sentence) for hit in hits for sentence in _sentences(hit)]
        in_context = [words.for_model(hit.title, hit.heading, text) for hit, text in found]
        texts = [Quote(quote.hit, text) for quote, text in zip(found, in_context, strict=True)]
        cosines = closeness(texts) if closeness and found else [0.0] * len(found)
        scores = [
            cosine + 0.25 * (self.share_in(quote.text) + self.share_in(text)) + 0.01
            for quote, text, cosine in zip(found, in_context, cosines, strict=True)
        ]
        best: dict[str, int] = {}
        for number in sorted(range(len(found)), key=lambda number: -scores[number]):
            if len(best) < _MOST_QUOTES and scores[number] >= _NEARLY_AS_GOOD * max(scores):
                best.setdefault(found[number].text, number)
        order = list(dict.fromkeys(id(found[number].hit) for number in best.values()))
        return [found[n] for n in sorted(best.values(), key=lambda n: (order.index(id(found[n].hit)), n))]


def telling_words(text: str) -> list[str]:
    # `terms` keeps stop words when there is nothing else, so it is given something else.
    found = (word for term in words.terms(f"{text} please") for word in term.split())
    return list(dict.fromkeys(word for word in found if word not in _FILLER))


def whole(hit: Hit) -> Quote:
    """The passage as one quote, as far as it fits."""
    return Quote(hit, _clipped(" ".join(_sentences(hit))))


def _sentences(hit: Hit) -> list[str]:
    text = hit.text or ""
    if hit.kind in ("event", "person"):  # Their opening lines are facts that make no sense without the first.
        facts, _, text = text.partition("\n\n")
        name, *lines = facts.split("\n")
        each = [*_prose(text), *lines] if hit.kind == "person" else ["; ".join(lines)]
        told = [_clipped(f"{name}; {line}".strip("; .") + ".") for line in each or [""]]
        return told if hit.kind == "person" else told + _prose(text)
    if hit.kind == "code":
        return [_clipped(f"`{' '.join(text.replace('`', chr(39)).split())[: _QUOTE_CHARACTERS - 2]}`")]
    return _prose(_DECORATION.sub("", text))


def _prose(text: str) -> list[str]:
    blocks = (" ".join(block.split()) for block in _BLOCK_START.split(text))
    sentences = (one for block in blocks for one in _SENTENCE_END.split(re.sub(r"^[-*+>] ", "", block)))
    return [_clipped(defused(one)) for one in sentences if any(map(str.isalnum, one))]


def _clipped(text: str) -> str:
    return text if len(text) <= _QUOTE_CHARACTERS else f"{text[: _QUOTE_CHARACTERS - 1]}…"
