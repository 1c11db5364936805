"""What changed wins: a later statement ranks above an earlier one on the same subject, which is marked."""

import functools
import itertools
import re
from collections.abc import Mapping

from perdure._base.records import Hit, Vector
from perdure._search import subjects
from perdure._search.conversations import Found
from perdure._storage.derived import digest_passage
from perdure._storage.protocol import Reader

_EARLIER_HITS, _LATER_HITS = 5, 20
_STATEMENT_CHARACTERS = 1500
_SHORT_CHARACTERS, _BRIEF_CHARACTERS = 400, 200
_STEP = 1e-4

_DROPS = re.compile(
    r"(?i)(?<!n't )(?<!not )(?<!never )\b(?:scrap(?:ped)?|drop(?:ped)?|ditch(?:ed)?|abandon(?:ed)?|forget|"
    r"replaced?|stop(?:ped)? using|no longer(?: use| need| want)?|no more|(?:don['’]t|do not) use|instead of|"
    r"rather than|g[eo]t rid of|(?:switch|mov|migrat|chang)\w* (?:away |\w+ )?(?:from|off))"
    r" (?:(?:the|our|my|that|this|using|about) )*[`'\"]?([\w.+-]+)"
)
_SAYS_CHANGE = re.compile(
    r"(?i)\b(?:now|no longer|any ?more|these days|recently|just|currently|instead|switched|moved|changed|"
    r"updated?|raised|lowered|increased|decreased|reduced|renamed|actually|correction)\b"
)
_PROPOSES = re.compile(r"(?i)\b(?:maybe|perhaps|might|what if|(?:can|could|should) (?:we|you)|help me)\b")
_ASKS_FOR_EARLIER = re.compile(
    r"(?i)\b(?:originally|initially|previously|formerly|at first|used to|earlier|(?:19|20)\d\d)\b"
)

_SAME_SUBJECT_COSINE, _SAME_SUBJECT_OVERLAP = 0.5, 0.25
# How well the later one must match the query, as a share of how well the earlier one does.
_SHARE_IF_DROPPED, _SHARE_IF_CHANGED, _SHARE = 0.7, 0.64, 0.72
_TOLD_SHARE = 0.25
# In one short sentence each word counts: "the capital of Spain" is not "the capital of France".
_SENTENCE_CHARACTERS, _SHARE_OF_SENTENCE = 100, 0.85
# A fact that is told again has this much of the query, and this share of what the earlier one has.
_RETOLD_WEIGHT, _RETOLD_SHARE, _RETOLD_SHARE_IF_CLOSE = 0.2, 0.4, 0.25
_VALUES = {
    "money": re.compile(r"[$€£¥]\d+(?:[.,]\d+)*"),
    "time": re.compile(r"\b\d+(?::\d\d)+"),
    "count": re.compile(
        r"(?i)(?<![$€£¥:.,])\b(?:\d+(?:[.,]\d+)*(?![:.,]?\d)|two|three|four|five|six|seven|eight|nine|ten|"
        r"eleven|twelve|twenty|once|twice|daily|weekly|monthly|every (?:other )?(?:day|week|month))\b"
    ),
    "name": re.compile(r"(?<=[\w,] )[A-Z][a-z]+"),
}


class _Statement:
    """What a memory says, or what the user said in an exchange."""

    def __init__(self, found: Found, vector: Vector | None) -> None:
        hit, exchange = found
        self.found, self.hit, self.vector = found, hit, vector
        self.text = (exchange.request if exchange else hit.text or "")[:_STATEMENT_CHARACTERS]
        self.whole = f"{self.text}\n{exchange.conclusion[:_STATEMENT_CHARACTERS]}" if exchange else self.text
        self.says_change = _SAYS_CHANGE.search(self.text) is not None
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

    @functools.cached_property
    def told(self) -> str:
        """The sentences that state something."""
        sentences = re.split(r"(?<=[.!?])\s+|\n", self.text)
        return " ".join(one for one in sentences if not (one.endswith("?") or _PROPOSES.search(one)))

    @functools.cached_property
    def facts(self) -> dict[str, set[str]]:
        """The sentences about the user, each with its stems."""
        return {one: set(subjects.list_stems(one)) for one in subjects.list_personal_sentences(self.text)}

    def find_fact(self, weights: Mapping[str, float]) -> str:
        """The one that has most of the query."""
        return max(self.facts, key=lambda one: _weigh(self.facts[one], weights), default="")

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
    # The words that two statements share are their subject, though that makes them less rare.
    weights = {stem: (weight + 1 / len(weights)) / 2 for stem, weight in weights.items()}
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
    if later.hit.memory and earlier.hit.id in later.hit.memory.contradicts:
        return False  # `outdated` orders those.
    if _drops(later, earlier) or _retells(later, earlier, weights):
        return True
    return _competes(later, earlier, weights) and _answers_too(later, earlier, weights)


def _drops(later: _Statement, earlier: _Statement) -> bool:
    """Whether it gives up what the earlier one chose. A long request may give up a word in passing."""
    if not (dropped := later.dropped - earlier.dropped):
        return False
    if dropped.isdisjoint(subjects.list_stems(earlier.whole[:_SHORT_CHARACTERS])):
        return False
    is_clear = len(later.text) <= _BRIEF_CHARACTERS or later.hit.memory is not None
    is_near = _compare_relevance(later.hit, earlier.hit) >= _SHARE_IF_DROPPED
    return is_clear and (is_near or len(earlier.whole) <= _SHORT_CHARACTERS)


def _retells(later: _Statement, earlier: _Statement, weights: Mapping[str, float]) -> bool:
    """Whether the user tells a fact again, with a new value, while asking for something else.

    Then the exchange as a whole has another subject, so only the sentences with the fact are compared.
    """
    if later.is_task or earlier.is_task or later.hit.id == earlier.hit.id:
        return False
    if not (later.found.exchange and earlier.found.exchange) or later.hit.project != earlier.hit.project:
        return False
    new, old = later.find_fact(weights), earlier.find_fact(weights)
    mine, theirs = later.facts.get(new, set()), earlier.facts.get(old, set())
    shared, matched = _weigh(mine & theirs, weights), _weigh(theirs, weights)
    if not shared or weights.keys() & _find_qualified(new, old, weights):
        return False
    changed = {kind for kind, value in _VALUES.items() if _has_new(value.findall(new), value.findall(old))}
    if changed - {"name"} and _compare_relevance(later.hit, earlier.hit) >= _SHARE_IF_CHANGED:
        least = _RETOLD_SHARE_IF_CLOSE if "count" in changed else 0
        if matched >= _RETOLD_SHARE and shared >= least * matched:
            return True
    if changed:
        return shared >= max(_RETOLD_WEIGHT, _RETOLD_SHARE * matched)
    return _SAYS_CHANGE.search(new) is not None and shared >= max(_RETOLD_WEIGHT, _SHARE * matched)


def _has_new(values: list[str], before: list[str]) -> bool:
    return bool(before and set(values) - set(before))


def _weigh(stems: set[str], weights: Mapping[str, float]) -> float:
    return sum(weights.get(stem, 0) for stem in stems)


def _competes(later: _Statement, earlier: _Statement, weights: Mapping[str, float]) -> bool:
    """Two pieces of work on one subject add to each other. Two statements on it compete."""
    if later.is_task or earlier.is_task or later.hit.id == earlier.hit.id:
        return False
    if later.text[:_BRIEF_CHARACTERS] == earlier.text[:_BRIEF_CHARACTERS]:  # The same request, sent again.
        return False
    if "conclusion" in (later.found.part, earlier.found.part) and not (
        _is_told(later, weights) and _is_told(earlier, weights)
    ):
        return False
    new, old = later.hit.memory, earlier.hit.memory
    is_weaker = new and old and (new.confidence < old.confidence or new.importance < old.importance)
    if (is_weaker or later.hit.project != earlier.hit.project) and not later.says_change:
        return False
    return _is_statement(later) and _is_same_subject(later, earlier)


def _answers_too(later: _Statement, earlier: _Statement, weights: Mapping[str, float]) -> bool:
    """Whether the later one matches the query nearly as well as the earlier one."""
    share = _compare_relevance(later.hit, earlier.hit)
    matched, kept = _weigh(earlier.stems, weights), _weigh(later.stems, weights)
    word_share = min(kept / matched, 1) if matched else share
    is_sentence = max(len(later.text), len(earlier.text)) <= _SENTENCE_CHARACTERS
    is_sentence &= "?" not in later.text + earlier.text
    if (
        is_sentence
        and word_share < _SHARE_OF_SENTENCE
        and (not later.says_change or _find_qualified(later.text, earlier.text, weights))
    ):
        return False
    return (2 * share + word_share) / 3 >= (_SHARE_IF_CHANGED if later.says_change else _SHARE)


def _compare_relevance(later: Hit, earlier: Hit) -> float:
    """From 0 to 1. Cosines compare better than scores, which favour whatever is like the first hit."""
    mine, theirs = (
        (later.cosine, earlier.cosine) if later.cosine and earlier.cosine else (later.score, earlier.score)
    )
    return min(mine / theirs, 1) if theirs > 0 else 0


def _find_qualified(later: str, earlier: str, weights: Mapping[str, float]) -> set[str]:
    """The words that now follow another than the query's: "production port" for "staging port"."""
    mine, theirs = ([stem for stem in subjects.list_stems(one) if stem != "s"] for one in (later, earlier))
    pairs = itertools.pairwise(theirs)
    qualified = {second for first, second in pairs if first in weights and first not in mine}
    others = subjects.extract_subject(later).difference(theirs)
    return qualified & {second for first, second in itertools.pairwise(mine) if first in others}


def _is_statement(one: _Statement) -> bool:
    """A question changes nothing, and nor does "go on" or a proposal."""
    if not one.found.exchange:
        return True
    return len(subjects.extract_subject(one.told)) >= 2


def _is_told(one: _Statement, weights: Mapping[str, float]) -> bool:
    """Whether the user's own words hold a good part of the query."""
    return _weigh(set(subjects.list_stems(one.told)), weights) >= _TOLD_SHARE


def _is_same_subject(one: _Statement, other: _Statement) -> bool:
    if one.vector is not None and other.vector is not None and one.hit.cosine is not None:
        import numpy as np  # A search that has cosines has loaded it.

        if np.dot(one.vector, other.vector) >= _SAME_SUBJECT_COSINE:
            return True
    mine, theirs = subjects.extract_subject(one.text), subjects.extract_subject(other.text)
    return len(mine & theirs) >= max(2, _SAME_SUBJECT_OVERLAP * len(mine | theirs))
