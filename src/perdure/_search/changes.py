"""What changed wins: a later statement ranks above an earlier one on the same subject, which is marked."""

import functools
import itertools
import math
import re
from collections.abc import Mapping

from perdure._base.records import Vector
from perdure._search import subjects
from perdure._search.conversations import Found
from perdure._storage.derived import digest_passage
from perdure._storage.protocol import Reader

_EARLIER_HITS, _LATER_HITS = 5, 20
_STATEMENT_CHARACTERS = 1500
_SHORT_CHARACTERS = 400
_STEP = 1e-4

_DROPS = re.compile(
    r"(?i)(?<!n't )(?<!not )(?<!never )\b(?:scrap(?:ped)?|drop(?:ped)?|ditch(?:ed)?|abandon(?:ed)?|forget|"
    r"replaced?|stop(?:ped)? using|no longer(?: use| need| want)?|no more|(?:don['’]t|do not) use|instead of|"
    r"rather than|g[eo]t rid of|(?:switch|mov|migrat|chang)\w* (?:away |\w+ )?(?:from|off))"
    r" (?:(?:the|our|my|that|this|using|about) )*[`'\"]?([\w.+-]+)"
)
_SAYS_CHANGE = re.compile(
    r"(?i)\b(?:now|no longer|any ?more|these days|recently|just|instead|switched|moved|changed|updated?|"
    r"raised|lowered|increased|decreased|reduced|renamed|actually|correction)\b"
)
_ASKS_FOR_EARLIER = re.compile(
    r"(?i)\b(?:originally|initially|previously|formerly|at first|used to|earlier|(?:19|20)\d\d)\b"
)

_SAME_SUBJECT_COSINE, _SAME_SUBJECT_OVERLAP = 0.5, 0.25
# How well the later one must match the query, as a share of how well the earlier one does.
_SHARE_IF_DROPPED, _SHARE_IF_CHANGED, _SHARE = 0.6, 0.65, 0.8
# A memory is short, so each of its words counts: "the staging port" is not "the production port".
_SHARE_OF_MEMORY_WORDS = 0.85


class _Statement:
    """What a memory says, or what the user said in an exchange."""

    def __init__(self, found: Found, vector: Vector | None) -> None:
        hit, exchange = found
        self.found, self.hit, self.vector = found, hit, vector
        self.text = (exchange.request if exchange else hit.text or "")[:_STATEMENT_CHARACTERS]
        self.whole = f"{self.text}\n{exchange.conclusion[:_STATEMENT_CHARACTERS]}" if exchange else self.text
        self.is_task = bool(exchange and exchange.actions)

    @functools.cached_property
    def stems(self) -> set[str]:
        return set(subjects.list_stems(self.text))

    @functools.cached_property
    def dropped(self) -> set[str]:
        """What it gives up: "YAML" in "Scrap YAML, use tomllib"."""
        sentences = re.split(r"(?<=[.!?])\s+|\n", self.text[:_SHORT_CHARACTERS])
        names = (name for one in sentences if not one.endswith("?") for name in _DROPS.findall(one))
        return {stem for name in names for stem in subjects.extract_subject(name)}

    def is_after(self, other: "_Statement") -> bool:
        mine, theirs = self.hit, other.hit
        if mine.id == theirs.id:
            return bool(self.found.exchange) and (mine.lines or (0, 0)) > (theirs.lines or (0, 0))
        return self.found.time > other.found.time


def put_later_first(
    reader: Reader, ranked: list[Found], query: str, weights: Mapping[str, float]
) -> list[Found]:
    """`ranked` is best first. A query that asks for the earlier state keeps its order, and gets the marks."""
    candidates = [one for one in ranked[:_LATER_HITS] if one.hit.kind in ("memory", "session")]
    candidates = [one for one in candidates if one.part != "steps"]
    if len(candidates) < 2:
        return ranked
    digests = [digest_passage(one.hit.title, one.hit.heading, one.hit.text or "") for one in candidates]
    vectors = reader.embeddings(digests)
    statements = [_Statement(one, vectors.get(key)) for one, key in zip(candidates, digests, strict=True)]
    pairs = [
        (earlier, later)
        for earlier in statements[:_EARLIER_HITS]
        for later in statements
        if later.is_after(earlier) and _may_replace(later, earlier) and _replaces(later, earlier, weights)
    ]
    # From the oldest on, so that the last of several changes ends up first.
    for earlier, later in sorted(pairs, key=lambda pair: (pair[1].found.time, pair[1].hit.lines or (0, 0))):
        earlier.hit.later = later.hit.id
        gap = earlier.hit.score - later.hit.score
        if gap >= 0 and not _ASKS_FOR_EARLIER.search(query):
            later.hit.score += gap + _STEP
            later.hit.reasons["later"] = later.hit.reasons.get("later", 0) + gap + _STEP
    return sorted(ranked, key=lambda one: -one.hit.score)


def put_after_later(reader: Reader, found: list[Found], query: str) -> list[Found]:
    """Compare memories and exchanges that separate searches found. Only the earlier ones move."""
    if len({one.hit.kind for one in found} & {"memory", "session"}) < 2:
        return found
    weights = subjects.weigh_terms(reader, subjects.extract_stems(query))
    statements = [_Statement(one, None) for one in found]
    result = list(statements)
    for earlier, later in itertools.permutations(statements, 2):
        is_mixed = {earlier.hit.kind, later.hit.kind} == {"memory", "session"}
        if (
            is_mixed
            and later.is_after(earlier)
            and _may_replace(later, earlier)
            and _replaces(later, earlier, weights)
        ):
            earlier.hit.later = later.hit.id
            if result.index(earlier) < result.index(later):
                result.remove(earlier)
                result.insert(result.index(later) + 1, earlier)
    return [one.found for one in result]


def _may_replace(later: _Statement, earlier: _Statement) -> bool:
    """Being later does not beat a golden rule or a more trusted memory, and holds only within a project."""
    new, old = later.hit.memory, earlier.hit.memory
    if later.hit.project != earlier.hit.project and earlier.hit.project and later.hit.project:
        return False
    if (old and old.golden) or (new and (new.origin == "file" or new.confidence <= 0 or new.superseded_by)):
        return False
    return not (later.found.exchange and later.found.exchange.speaker != "User")


def _replaces(later: _Statement, earlier: _Statement, weights: Mapping[str, float]) -> bool:
    new, old = later.hit.memory, earlier.hit.memory
    if new and earlier.hit.id in new.contradicts:
        return False  # `outdated` orders those.
    share = later.hit.score / earlier.hit.score if earlier.hit.score > 0 else 0
    if dropped := later.dropped - earlier.dropped:
        is_short = len(earlier.whole) <= _SHORT_CHARACTERS
        opening = set(subjects.list_stems(earlier.whole[:_SHORT_CHARACTERS]))
        if dropped & opening and (is_short or share >= _SHARE_IF_DROPPED):
            return True
    # Two pieces of work on one subject add to each other. Two statements on it compete.
    if later.is_task or earlier.is_task or later.hit.id == earlier.hit.id or later.text == earlier.text:
        return False
    says_change = _SAYS_CHANGE.search(later.text) is not None
    if later.hit.project != earlier.hit.project and not says_change:
        return False
    if (
        new
        and old
        and not says_change
        and (new.confidence < old.confidence or new.importance < old.importance)
    ):
        return False
    if not (_is_statement(later) and _is_same_subject(later, earlier)):
        return False
    matched = sum(weight for stem, weight in weights.items() if stem in earlier.stems)
    kept = sum(weight for stem, weight in weights.items() if stem in later.stems)
    word_share = min(kept / matched, 1) if matched else share
    if new and not says_change and word_share < _SHARE_OF_MEMORY_WORDS:
        return False
    return (min(share, 1) + word_share) / 2 >= (_SHARE_IF_CHANGED if says_change else _SHARE)


def _is_statement(one: _Statement) -> bool:
    """A question changes nothing, and nor does "go on"."""
    told = " ".join(part for part in re.split(r"(?<=[.!?])\s+", one.text) if not part.endswith("?"))
    return len(subjects.extract_subject(told)) >= 1 + bool(one.found.exchange)


def _is_same_subject(one: _Statement, other: _Statement) -> bool:
    if one.vector is not None and other.vector is not None and one.hit.cosine is not None:
        if math.fsum(a * b for a, b in zip(one.vector, other.vector, strict=True)) >= _SAME_SUBJECT_COSINE:
            return True
    mine, theirs = subjects.extract_subject(one.text), subjects.extract_subject(other.text)
    return len(mine & theirs) >= max(2, _SAME_SUBJECT_OVERLAP * len(mine | theirs))
