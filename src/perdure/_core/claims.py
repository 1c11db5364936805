"""Tells whether two short texts contradict each other. It knows English, and uses no model.

There are two ways: one rejects what the other adopts ("keep colorama", "drop colorama"), or both give one
thing a different value ("the port is 80", "the port is 8080"). When in doubt, they do not contradict.
"""

import re
from typing import NamedTuple

from perdure._base import words

# A longer text makes many claims, and one that changed does not outdate it.
MAX_CHARACTERS = 500
_VALUE_WORDS = 6


def _to_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_NEGATIONS = _to_set("not never no dont doesnt cannot cant wont isnt arent shouldnt mustnt stop stopped")
_REJECTING = _to_set(
    "drop dropped dropping remove removed removing scrap scrapped ditch ditched avoid avoids abandon "
    "abandoned ban banned forbidden disable disabled deprecated retire retired dislike dislikes hate hates"
)
_ADOPTING = _to_set(
    "use uses using used keep keeps keeping kept prefer prefers preferred always adopt adopted choose chose "
    "stick stay stays enable enabled allow allowed likes love loves want wants need needs required"
)
_COPULAS = _to_set("is are was were = :")
_PREPOSITIONS = _to_set("in on at to by of for with from as every after before")
_TIME_WORDS = _to_set("now currently still actually anymore again instead longer today")
_FUNCTION_WORDS = (
    _to_set(
        "a an the we i you our my your it its this that do does did be been have has will should must can "
        "may please lets let us and or any all ever more going forward decided decision user project repo "
        "dependency library tool entirely completely altogether just"
    )
    | _COPULAS
    | _PREPOSITIONS
    | _TIME_WORDS
)
_ATTRIBUTES = _to_set("of default favourite favorite preferred current main primary official")
_DATES = _to_set(
    "monday tuesday wednesday thursday friday saturday sunday january february march april may june july "
    "august september october november december"
)

_WORD = re.compile(r"\w+(?:[.:/@+#-]+\w+)*[+#]*|[=:]")
_CLAUSE_END = re.compile(r"[.!?;:,](?:\s|$)|\n|[()]| [-–—] | (?:but|and(?= (?:use|keep|never|do|drop))) ")
_REASON = re.compile(r"\b(?:because|since|so that|as it)\b[^.;]*")
# Each way to say "this, and not that" is rewritten as clauses that adopt and reject.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\b(?:instead of|rather than)\b", ", not"),
        (r"\b(prefers? [^,.;]+) (?:over|to(?= \w+\W*$)) ", r"\1, not "),
        (r"\b(?:switch|mov|migrat|chang)\w* (?:[\w ]+ )?from (.+?) to ", r", drop \1, use "),
        (r"\b(?:switch|mov|migrat)\w* (?:away from|off)\b|\bg[eo]t rid of\b", "drop"),
        (r"\breplac\w+ (.+?) (?:with|by) ", r", drop \1, use "),
        (r"\b(?:go|going|went) with\b|\bswitch\w* (?:back )?to\b|\bdepends? on\b", "use"),
        (r"\bin favou?r of\b", ", use"),
        (r"\b(i|we|dont|not) like\b", r"\1 likes"),
        (r"\bfrom now on\b", ""),
    )
]


class _Stance(NamedTuple):
    """What one clause says about its subject."""

    subject: frozenset[str]
    """The stems before the first preposition."""
    context: frozenset[str]
    """The stems after it, which narrow the claim, as in "for tests"."""
    is_against: bool
    is_choice: bool
    """Whether a verb such as "keep" or "drop" says so. Otherwise the clause only mentions its subject."""


class Claims:
    """What a text claims."""

    def __init__(self, text: str) -> None:
        text = re.sub(r"(?<=\w)['’](?=\w)", "", text) if len(text) <= MAX_CHARACTERS else ""
        plain = _REASON.sub("", text.lower())
        for pattern, replacement in _REWRITES:
            plain = pattern.sub(replacement, plain)
        stances = (_read_stance(_WORD.findall(clause)) for clause in _CLAUSE_END.split(plain))
        self._stances = [one for one in stances if one.subject]
        first = re.split(
            r"(?<=\w{3})[.!?;]\s|, | \(| because ", re.sub(r"(?i)^\W*(?:update|correction):", "", text)
        )[0]
        first = re.sub(r"(?i)\b(?:has |was )?(?:changed|moved) (?:from \S+ )?to\b|\bis set to\b", "is", first)
        self._words = [
            one for one in _WORD.findall(first) if one.lower() not in _TIME_WORDS | {"the", "a", "an"}
        ]
        self._says_change = bool(re.search(r"(?i)\b(?:now|changed|moved|instead|no longer)\b", text))

    def __bool__(self) -> bool:
        return bool(self._stances)

    def contradict(self, other: "Claims") -> bool:
        opposed = any(
            _are_opposed(mine, theirs) and not (self._agree(theirs) or other._agree(mine))
            for mine in self._stances
            for theirs in other._stances
        )
        return opposed or self._give_another_value(other)

    def _agree(self, stance: _Stance) -> bool:
        """A text such as "use npm in CI, not npm install" takes both sides, so it opposes neither."""
        return any(one[:3] == stance[:3] for one in self._stances)

    def _give_another_value(self, other: "Claims") -> bool:
        """Whether the two are the same statement, apart from a short value after the verb."""
        mine, theirs = ([words.stem(word.lower()) for word in one._words] for one in (self, other))
        start = _count_common(mine, theirs)
        end = _count_common(mine[start:][::-1], theirs[start:][::-1])
        values = [one._words[start : len(one._words) - end] for one in (self, other)]
        if not all(0 < len(value) <= _VALUE_WORDS for value in values):
            return False
        lowered = [{word.lower() for word in value} for value in values]
        if (lowered[0] | lowered[1]) & (_COPULAS | _NEGATIONS | _REJECTING | _ADOPTING):
            return False
        before = [word.lower() for word in self._words[:start]]
        after = [word.lower() for word in self._words[len(mine) - end :]]
        kind, other_kind = map(_classify, values)
        if not before or _COPULAS.intersection(after) or _NEGATIONS.intersection(before):
            return False  # The subjects differ, or each rules out something else.
        if before[-1] in _ADOPTING and after[:1] and after[0] in ("for", "as", "to"):
            return True  # Two choices for one purpose.
        if _ADOPTING.intersection(before) and kind != "number":
            return False  # One tool may have two uses, and a person may like two things.
        if kind != other_kind and {kind, other_kind} != {"name", "word"}:
            return False
        subject = [word for word in before if word not in _FUNCTION_WORDS]
        links = [word for word in before[-3:] if word in _COPULAS | _PREPOSITIONS | _ADOPTING]
        if kind in ("number", "date"):
            return bool(subject and links) and (kind == "number" or not after or self._says_change)
        is_about_a_name = any(word[0].isupper() and word != "I" for word in self._words[1:start])
        if after and _classify(self._words[len(mine) - end :]) != "name" and not self._says_change:
            return False
        if before[-1] in _COPULAS:
            is_attribute = bool(_ATTRIBUTES.intersection(before)) or kind == other_kind == "name"
            return bool(subject) and (is_attribute or self._says_change)
        is_specific = is_about_a_name or kind == other_kind == "name" or self._says_change
        return len(subject) >= 2 and is_specific and (bool(links) or before[-1].endswith(("s", "ed")))


def _read_stance(clause: list[str]) -> _Stance:
    rejects, negates = bool(_REJECTING.intersection(clause)), bool(_NEGATIONS.intersection(clause))
    parts: tuple[set[str], set[str]] = (set(), set())
    is_context = False
    for word in clause:
        is_context = is_context or (bool(parts[0]) and word in _PREPOSITIONS | {"when", "if", "unless"})
        if not any(word in one for one in (_FUNCTION_WORDS, _NEGATIONS, _REJECTING, _ADOPTING)):
            parts[is_context].add(words.stem(word))
    is_choice = (
        rejects or bool(_ADOPTING.intersection(clause) - {"always"}) or clause[:1] in (["not"], ["no"])
    )
    return _Stance(frozenset(parts[0]), frozenset(parts[1]), rejects != negates, is_choice)


def _are_opposed(one: _Stance, other: _Stance) -> bool:
    if one.is_against == other.is_against:
        return False
    against, favour = (one, other) if one.is_against else (other, one)
    if against.subject | against.context == favour.subject | favour.context:
        return len(against.subject | against.context) > 1 or (against.is_choice and favour.is_choice)
    if against.context and not against.context <= favour.context:
        return (
            against.is_choice
            and favour.is_choice
            and against.subject == favour.subject
            and not favour.context
        )
    if against.is_choice and favour.is_choice:
        return against.subject <= favour.subject
    return against.subject == favour.subject and (len(against.subject) > 1 or bool(against.context))


def _count_common(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((place for place, (a, b) in pairs if a != b), min(len(one), len(other)))


def _classify(value: list[str]) -> str:
    if value[0].lower().removesuffix("s") in _DATES:
        return "date"
    if re.match(r"v?\d", value[0]):
        return "number"
    return "name" if value[0][0].isupper() or re.search(r"[./@_-]", value[0]) else "word"
