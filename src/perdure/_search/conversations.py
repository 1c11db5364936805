"""Ranks a session by its exchanges, so that a request and its conclusion are found and shown together."""

import dataclasses
import re
from collections import Counter
from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from perdure._base.records import Hit
from perdure._base.session_parts import CONCLUSION_HEADING
from perdure._ingest.split.sessions import find_steps_line
from perdure._ingest.transcripts.exchanges import Exchange, parse_exchanges
from perdure._search import subjects
from perdure._storage.protocol import Reader

_OPENINGS = ("## User", "## Task")
# BM25 over a whole exchange takes the place of BM25 over the whole session, which has many subjects.
EXCHANGE_WEIGHT, OPENING_WEIGHT = 0.27, 0.23
# Beside those and a cosine, the words of one passage only choose among the passages of an exchange.
PASSAGE_WORDS_SHARE = 0.2
# To have many of the query's words counts for more than to repeat one.
_SATURATION, _LENGTH_WEIGHT = 0.5, 0.6
_USUAL_WORDS, _USUAL_OPENING_WORDS = 170, 100
_SCORED_CHARACTERS, _OPENING_REQUEST_CHARACTERS, _OPENING_CHARACTERS = 3000, 100, 900
# A conclusion says most at its start, and a brief one, such as "Committed", says little. A request says what
# was wanted and not what was found, unless the user speaks of themselves.
PART_WEIGHT = 0.08
BRIEF_PENALTY, _BRIEF_CHARACTERS = 0.05, 250
_FIRST_PERSON = re.compile(r"\b(?:I|[Mm]y)\b")
STEPS_SHARE = 0.6
# The passages of a session share its title, so they are like the best hit whatever they say.
FEEDBACK_SHARE = 0.3
_SHOWN_CHARACTERS = 2400
_SHORT_REQUEST_CHARACTERS = 160


class Found(NamedTuple):
    """A passage, and for a session the exchange that it is in."""

    hit: Hit
    exchange: Exchange | None = None

    @property
    def time(self) -> datetime:
        return (self.exchange and self.exchange.time) or self.hit.updated

    @property
    def part(self) -> str:
        """`request`, `steps` or `conclusion`. Empty outside an exchange."""
        if not (self.exchange and self.hit.lines):
            return ""
        if self.hit.lines[1] >= self.exchange.conclusion_line:
            return "conclusion"
        return "request" if self.hit.lines[0] < find_steps_line(self.exchange) else "steps"


class Sessions:
    """Reads each session once. Its text is not masked: what is taken from it must be masked later."""

    def __init__(self, reader: Reader) -> None:
        self._reader: Reader = getattr(reader, "for_ranking", reader)
        self._lines: dict[tuple[str, str], list[str]] = {}
        self._exchanges: dict[tuple[str, str], list[Exchange]] = {}

    def locate(self, hit: Hit) -> Found:
        if hit.kind != "session" or not hit.lines:
            return Found(hit)
        known, line = self._exchanges.setdefault((hit.collection, hit.id), []), hit.lines[0]
        exchange = next((one for one in known if one.first_line <= line <= one.last_line), None)
        if exchange is None and (exchange := _parse_around(self._read_lines(hit), line)):
            known.append(exchange)
        return Found(hit, exchange)

    def list_from(self, found: Found, count: int) -> list[Exchange]:
        """The hit's exchange and those that follow it, `count` at most."""
        exchanges: list[Exchange] = []
        exchange = found.exchange
        while exchange and len(exchanges) < count:
            exchanges.append(exchange)
            exchange = _parse_around(self._read_lines(found.hit), exchange.last_line + 1)
        return exchanges

    def widen(self, found: Found) -> Hit:
        """Extend a passage to its conclusion, and to its request too if no steps lie between them."""
        hit, exchange = found
        if not (exchange and hit.lines and exchange.conclusion) or found.part == "steps":
            return hit
        lines, (first, last), heading = self._read_lines(hit), hit.lines, hit.heading
        top = exchange.conclusion_line if exchange.actions else exchange.first_line
        if found.part == "request" and exchange.actions:
            if len(exchange.request) > _SHORT_REQUEST_CHARACTERS:
                return hit
            first, last, heading = top, top, f"{CONCLUSION_HEADING} {' '.join(exchange.request.split())}"
        room = _SHOWN_CHARACTERS - sum(len(line) + 1 for line in lines[first - 1 : last])
        if room < 0:
            return hit
        while first > top and len(lines[first - 2]) < room:
            first -= 1
            room -= len(lines[first - 1]) + 1
        while last < exchange.last_line and len(lines[last]) < room:
            room -= len(lines[last]) + 1
            last += 1
        while first < last and (not lines[first - 1] or lines[first - 1].startswith(_OPENINGS)):
            first += 1
        while first < last and lines[last - 1] in ("", "## Assistant"):
            last -= 1
        text = "\n".join(lines[first - 1 : last])
        return dataclasses.replace(hit, text=text, lines=(first, last), heading=heading)

    def _read_lines(self, hit: Hit) -> list[str]:
        key = (hit.collection, hit.id)
        if key not in self._lines:
            record = self._reader.get(hit.collection, [hit.id]).get(hit.id)
            text = (record and record.text) or ""
            self._lines[key] = text.split("\n") if any(map(text.__contains__, _OPENINGS)) else []
        return self._lines[key]


def _parse_around(lines: list[str], line: int) -> Exchange | None:
    """Parse only the exchange that holds the line, because a session can have megabytes."""
    if line > len(lines):
        return None
    start = next((n for n in range(line - 1, -1, -1) if lines[n].startswith(_OPENINGS)), 0)
    end = next((n for n in range(line, len(lines)) if lines[n].startswith(_OPENINGS)), len(lines))
    if not (parsed := parse_exchanges("\n".join(lines[start:end]))):
        return None
    exchange = parsed[0]
    if not exchange.request and not exchange.actions:
        return None
    return exchange._replace(
        first_line=exchange.first_line + start,
        conclusion_line=exchange.conclusion_line + start,
        last_line=exchange.last_line + start,
    )


def rank_exchanges(passages: list[Found], weights: Mapping[str, float]) -> list[Found]:
    """Score passages that lie in exchanges, and keep the best of each. `weights` are the query's stems."""
    weights = subjects.discount_filler(weights)
    scores: dict[tuple[str, str, int], float] = {}
    best: dict[tuple[str, str, int], Found] = {}
    for found in passages:
        hit, exchange = found
        assert exchange and hit.lines
        key = (hit.collection, hit.id, exchange.first_line)
        if found.part == "steps":
            _scale(hit, "record", 0)
            _adjust(hit, "steps", -abs(hit.score) * (1 - STEPS_SHARE))
        elif "record" in hit.reasons or "words" in hit.reasons:
            if key not in scores:
                scores[key] = _score_words(exchange, weights)
            _scale(hit, "record", 0)
            _scale(hit, "words", 1 if hit.cosine is None else PASSAGE_WORDS_SHARE)
            _adjust(hit, "exchange", scores[key])
        _scale(hit, "feedback", FEEDBACK_SHARE)
        if hit.cosine is not None:
            _adjust(hit, "part", _score_part(found))
        if key not in best or hit.score > best[key].hit.score:
            best[key] = found
    return list(best.values())


def _adjust(hit: Hit, reason: str, amount: float) -> None:
    if amount:
        hit.reasons[reason] = amount
        hit.score += amount


def _scale(hit: Hit, reason: str, share: float) -> None:
    amount = hit.reasons.pop(reason, 0)
    hit.score -= amount
    _adjust(hit, reason, share * amount)


def _score_part(found: Found) -> float:
    hit, exchange = found
    assert exchange and hit.lines
    if found.part == "request":
        is_told = not exchange.actions and _FIRST_PERSON.search(hit.text or "")
        return 0 if is_told else -PART_WEIGHT
    is_brief = len(exchange.conclusion) < _BRIEF_CHARACTERS
    return PART_WEIGHT * (hit.lines[0] == exchange.conclusion_line) - BRIEF_PENALTY * is_brief


def _score_words(exchange: Exchange, weights: Mapping[str, float]) -> float:
    request, conclusion = exchange.request, exchange.conclusion
    whole = f"{request[:_SCORED_CHARACTERS]}\n{conclusion[:_SCORED_CHARACTERS]}"
    opening = f"{request[:_OPENING_REQUEST_CHARACTERS]}\n{conclusion[:_OPENING_CHARACTERS]}"
    by_whole = _compute_bm25(whole, weights, _USUAL_WORDS)
    return EXCHANGE_WEIGHT * by_whole + OPENING_WEIGHT * _compute_bm25(opening, weights, _USUAL_OPENING_WORDS)


def _compute_bm25(text: str, weights: Mapping[str, float], usual_words: int) -> float:
    stems = subjects.list_stems(text)
    damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * len(stems) / usual_words)
    counts = Counter(filter(weights.__contains__, stems))
    found = ((weight, counts[stem]) for stem, weight in weights.items() if stem in counts)
    return min(1.0, sum(weight * count * (_SATURATION + 1) / (count + damping) for weight, count in found))
