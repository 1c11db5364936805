"""Chooses the sentences that answer a question, and checks the citations in an LLM's answer."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from perdure._base import words
from perdure._base.records import Hit
from perdure._storage.protocol import Reader

# A passage is relevant from this cosine on, or from the lower one if it shares a keyword.
# Without a model it needs half of the question's words, weighed by their rarity.
_MIN_COSINE = 0.40
_MIN_COSINE_WITH_KEYWORD = 0.22
_MIN_OVERLAP = 0.5
_MIN_FOLLOW_UP_COSINE = 0.35
_MAX_QUOTES = 4
_MIN_SHARE_OF_BEST = 0.7
_QUOTE_CHARACTERS = 500
_MAX_TERMS = 48
# Words that are common in questions, and that an answer need not contain.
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


Similarity = Callable[[list[Quote]], Sequence[float]]
"""The cosine between the question and each of some texts."""


class Question:
    def __init__(self, reader: Reader, text: str) -> None:
        total = reader.passage_count()
        self._weights = {
            words.stem(word): math.log(1 + (total + 1) / max(1, count))
            for word, count in reader.frequencies(find_keywords(text)[:_MAX_TERMS], 2000).items()
        }

    def measure_overlap(self, text: str) -> float:
        held = self._weights.keys() & map(words.stem, words.split(words.prepare_for_index(text)))
        return sum(self._weights[stem] for stem in held) / (sum(self._weights.values()) or 1)

    def is_named_in(self, hit: Hit) -> bool:
        return (
            self.measure_overlap(words.format_for_model(hit.title, hit.heading, hit.text or ""))
            >= _MIN_OVERLAP
        )

    def is_answered_by(self, hit: Hit) -> bool:
        share = self.measure_overlap(words.format_for_model(hit.title, hit.heading, hit.text or ""))
        if hit.cosine is None or share > 0.999:
            return share >= _MIN_OVERLAP
        return hit.cosine >= (_MIN_COSINE_WITH_KEYWORD if share >= _MIN_OVERLAP / 2 else _MIN_COSINE)

    def keep_answers(self, found: list[Quote], similarity: Similarity | None) -> list[Quote]:
        """The sentences that have the question's words, or whose heading has. Else those close in meaning."""
        named = [one for one in found if self.measure_overlap(one.text) >= _MIN_OVERLAP]
        named = named or [one for one in found if self.is_named_in(replace(one.hit, text=one.text))]
        if named or not (similarity and found):
            return named
        return [
            one
            for one, cosine in zip(found, similarity(found), strict=True)
            if cosine >= _MIN_FOLLOW_UP_COSINE
        ]

    def choose_quotes(self, found: list[Quote], similarity: Similarity | None) -> list[Quote]:
        """The best sentences, by passage and then in the order in which they were written."""
        in_context = [words.format_for_model(hit.title, hit.heading, text) for hit, text in found]
        texts = [Quote(quote.hit, text) for quote, text in zip(found, in_context, strict=True)]
        cosines = similarity(texts) if similarity and found else [0.0] * len(found)
        scores = [
            cosine + 0.25 * (self.measure_overlap(quote.text) + self.measure_overlap(text)) + 0.01
            for quote, text, cosine in zip(found, in_context, cosines, strict=True)
        ]
        best: dict[str, int] = {}
        for number in sorted(range(len(found)), key=lambda number: -scores[number]):
            if len(best) < _MAX_QUOTES and scores[number] >= _MIN_SHARE_OF_BEST * max(scores):
                best.setdefault(found[number].text, number)
        order = list(dict.fromkeys(id(found[number].hit) for number in best.values()))
        return [found[n] for n in sorted(best.values(), key=lambda n: (order.index(id(found[n].hit)), n))]


def find_keywords(text: str) -> list[str]:
    # `terms` keeps stop words when there is nothing else, so it is given something else.
    found = (word for term in words.extract_terms(f"{text} please") for word in term.split())
    return list(dict.fromkeys(word for word in found if word not in _FILLER))


def list_sentences(hits: Iterable[Hit]) -> list[Quote]:
    return [Quote(hit, sentence) for hit in hits for sentence in _split_sentences(hit)]


def quote_passage(hit: Hit) -> Quote:
    """The passage as one quote, as far as it fits."""
    return Quote(hit, _clip(" ".join(_split_sentences(hit))))


def _split_sentences(hit: Hit) -> list[str]:
    text = hit.text or ""
    if hit.kind in ("event", "person"):  # Their opening lines are facts that make no sense without the first.
        facts, _, text = text.partition("\n\n")
        name, *lines = facts.split("\n")
        each = [*_split_prose(text), *lines] if hit.kind == "person" else ["; ".join(lines)]
        sentences = [_clip(f"{name}; {line}".strip("; .") + ".") for line in each or [""]]
        return sentences if hit.kind == "person" else sentences + _split_prose(text)
    if hit.kind == "code":
        return [_clip(f"`{' '.join(text.replace('`', chr(39)).split())[: _QUOTE_CHARACTERS - 2]}`")]
    return _split_prose(_DECORATION.sub("", text))


def _split_prose(text: str) -> list[str]:
    blocks = (" ".join(block.split()) for block in _BLOCK_START.split(text))
    sentences = (one for block in blocks for one in _SENTENCE_END.split(re.sub(r"^[-*+>] ", "", block)))
    return [_clip(escape_footnotes(one)) for one in sentences if any(map(str.isalnum, one))]


def _clip(text: str) -> str:
    return text if len(text) <= _QUOTE_CHARACTERS else f"{text[: _QUOTE_CHARACTERS - 1]}…"


_CITATION = r"\[(?!(?:19|20)\d\d\])(?:\^|sources? ?)?\d{1,6}(?: ?[,;–-] ?\d{1,6}){0,20}\]"
# In code, `rows[0]` cites nothing. Backticks that nothing closes are no code: one or two must be closed in
# their line, and a fence before the end.
_CODE = r"(?P<fence>`{3,}+)(?s:.*?)(?<!`)(?P=fence)(?!`)|(?P<ticks>`++).*?(?<!`)(?P=ticks)(?!`)"
_PIECE = re.compile(rf"{_CODE}|(?P<stray>`+)|(?P<space> ?)(?P<cited>(?:{_CITATION})+)", re.I)
# The end of a text that more of it could turn into citations.
_UNFINISHED = re.compile(rf" ?(?:{_CITATION}){{0,20}}(?:\[[\d ,;–^a-z-]{{0,80}})?\Z", re.I)


def check_citations(pieces: Iterable[str], sources: int) -> Iterator[str]:
    """Pass a stream of text on, with each citation as [1][2], and without those that point at no source."""

    def rewrite(match: re.Match[str]) -> str:
        if not match["cited"]:
            return match[0]
        kept = "".join(f"[{number}]" for number in _parse_numbers(match["cited"], sources))
        return kept and match["space"] + kept

    held = ""
    for piece in pieces:
        held += piece
        end = _find_stable_end(held)
        ready, held = held[:end], held[end:]
        if text := _PIECE.sub(rewrite, ready):
            yield text
    if text := _PIECE.sub(rewrite, held).rstrip():
        yield text


def _find_stable_end(text: str) -> int:
    """The length of the prefix that later text cannot change."""
    for match in _PIECE.finditer(text):
        may_close = match["stray"] and (len(match[0]) > 2 or "\n" not in text[match.end() :])
        if may_close or (not match["cited"] and match.end() == len(text)):
            return match.start()
    unfinished = _UNFINISHED.search(text)
    assert unfinished
    return unfinished.start()


def _parse_numbers(written: str, sources: int) -> list[int]:
    ranges = [[int(end) for end in re.findall(r"\d+", part)] for part in re.split(r"[,;]|\]\[", written)]
    return [number for number in range(1, sources + 1) if any(one[0] <= number <= one[-1] for one in ranges)]


def escape_footnotes(text: str) -> str:
    """Put a source's own footnotes in round brackets, so that they do not look like citations."""
    return re.sub(r"\[\^?(\d{1,6})\]", r"(\1)", text)
