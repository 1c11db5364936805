"""Finds the candidate passages for a query, by keyword and by vector, and scores their features."""

import functools
import os
import re
import string
from collections.abc import Callable, Collection, Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from perdure._base import code_paths, languages, words
from perdure._base.filters import Filter
from perdure._base.records import Hit, Vector
from perdure._base.times import find_period, now, written_at
from perdure._embed.coverage import knows_only_english
from perdure._search import ranking
from perdure._search.quoted import QuotedWords
from perdure._search.terms import complete_terms, expand_terms, repeat_terms
from perdure._storage.protocol import Matches, Reader, Scores

# A shorter word is one edit away from too many others. A correction costs about 50 lookups per letter.
_CORRECTED_LENGTHS = range(6, 21)
_MAX_CORRECTIONS = 2
_MAX_COUNT = 1000


def correct_spelling(reader: Reader, terms: Sequence[str]) -> list[str]:
    """Replace each unknown word with the most frequent indexed word that is one edit away."""
    long = [term for term in terms if len(term) in _CORRECTED_LENGTHS and term.isascii() and term.isalpha()]
    known = set(reader.filter_indexed_terms(long))
    better = {}
    for word in [word for word in long if word not in known][:_MAX_CORRECTIONS]:
        if near := reader.filter_indexed_terms(_list_misspellings(word)):
            better[word] = max(near, key=reader.frequencies(near, _MAX_COUNT).__getitem__)
    return list(dict.fromkeys(better.get(term, term) for term in terms))


def _list_misspellings(word: str) -> list[str]:
    """The word with a letter dropped, swapped, added or changed. People rarely get the first one wrong."""
    near = set()
    for at in range(1, len(word)):
        start, rest = word[:at], word[at:]
        near |= {start + rest[1:], start + rest[1:2] + rest[0] + rest[2:]}
        near |= {start + letter + end for letter in string.ascii_lowercase for end in (rest, rest[1:])}
    return sorted(near - {word})


# People write about an event some days later, and time zones shift the start of a day.
_DAY, _LATE = timedelta(days=1), timedelta(days=7)
LATE_SHARE = 0.6

_NAME = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*")
_LOOKS_LIKE_CODE = re.compile(r"[_.]|[a-z0-9][A-Z]|[A-Z][A-Z][a-z]")
# `auth` stands for `authentication`, but `re` stands for nothing.
_SHORTEST_ABBREVIATION = 4
FOLDER_SHARE = 0.5
_RUST_TESTS = re.compile(r"tests?(?:[.,]|$)")
# These are named by their folder.
_MAIN_FILES = ("mod.rs", "init.lua")
_ASKS_FOR_AUXILIARY = ("test", "spec", "conftest", "fixture", "mock", "example", "benchmark")
EXPORTS_SHARE = 0.5


class DateFeature:
    def __init__(self, query: str) -> None:
        self._period = find_period(query, now())

    def narrow(self, selection: Filter) -> Filter | None:
        """Narrow the selection to the period that the query names, if it names one."""
        return selection.during(self._period.since, self._period.until) if self._period else None

    def score(self, hit: Hit) -> float:
        """Whether the hit was written in the query's period, or (for a lower score) just after it."""
        if not self._period:
            return 0.0
        written, (since, until, _) = written_at(hit), self._period
        if since and since - written > _DAY:
            return 0.0
        if not until or written - until < _DAY:
            return 1.0
        return LATE_SHARE if since and written - until < _LATE else 0.0


class CodeFeatures:
    def __init__(self, query: str, terms: list[str], files: Collection[str]) -> None:
        """`files` are the sources of the hits. Their common parent folder is ignored."""
        names = _NAME.findall(query.replace("::", "."))
        self._symbols = tuple(
            f".{name}" for name in names if len(names) == 1 or _LOOKS_LIKE_CODE.search(name)
        )
        self._stems = {words.stem(term) for term in terms if " " not in term}
        self._wants_auxiliary = not self._stems.isdisjoint(map(words.stem, _ASKS_FOR_AUXILIARY))
        root = len(os.path.commonprefix(list(files)).rpartition("/")[0])  # noqa: RUF071  Some may be relative.
        self._matches: dict[str, set[str]] = {}
        self._name_scores: dict[str, float] = {}
        self._paths = {file: self._score_path(file[root:]) for file in files}
        self._auxiliary = {file for file in files if code_paths.is_auxiliary(f"/{file[root:]}")}
        self._vendored = {
            file
            for file in files
            if code_paths.is_vendored(f"/{file[root:]}") and not self._is_asked_for(file[root:])
        }

    def definition(self, hit: Hit) -> float:
        """Whether the hit defines an identifier that is in the query, or that is the whole query."""
        if not self._symbols:
            return 0.0
        return float(any(f".{name}".endswith(self._symbols) for name in hit.heading.split(", ")))

    def name(self, hit: Hit) -> float:
        """The share of the query's words that are in the name of the enclosing class or function."""
        if hit.heading not in self._name_scores:
            most = max(
                len(set().union(*map(self._match_stems, name))) for name in _stem_outer_names(hit.heading)
            )
            self._name_scores[hit.heading] = most / (len(self._stems) or 1)
        return self._name_scores[hit.heading]

    def path(self, hit: Hit) -> float:
        """How much of the name of the hit's file or folder is in the query."""
        return self._paths.get(hit.source or "", 0.0)

    def auxiliary(self, hit: Hit) -> float:
        """Whether the hit is an unwanted test, example or vendored file, or a package's exports."""
        if hit.source in self._vendored:
            return 1.0
        is_inline_test = (hit.source or "").endswith(".rs") and _RUST_TESTS.match(hit.heading)
        if (hit.source in self._auxiliary or is_inline_test) and not self._wants_auxiliary:
            return 1.0
        return EXPORTS_SHARE * (hit.title == "__init__.py" and not hit.heading)

    def _is_asked_for(self, path: str) -> bool:
        """Whether the query names one of the file's folders, such as that of a vendored package."""
        return any(
            (parts := _stem_parts(folder)) and self._stems.issuperset(parts)
            for folder in path.split("/")[:-1]
        )

    def _score_path(self, path: str) -> float:
        *_, folder, name = f"/{path}".split("/")
        if name in _MAIN_FILES:
            return self._score_name(folder)
        return max(self._score_name(name.rsplit(".", 1)[0] or name), FOLDER_SHARE * self._score_name(folder))

    def _score_name(self, name: str) -> float:
        parts = _stem_parts(name)
        return sum(bool(self._match_stems(part)) for part in parts) / (len(parts) or 1)

    def _match_stems(self, part: str) -> set[str]:
        """The query's words that are this part of a name, or a longer or shorter form of it."""
        if part not in self._matches:
            self._matches[part] = {
                stem for stem in self._stems if stem[:1] == part[:1] and _is_form_of(part, stem)
            }
        return self._matches[part]


def _is_form_of(part: str, stem: str) -> bool:
    """Whether they are equal, or one is a prefix of the other that is long enough to be an abbreviation."""
    return (
        part == stem
        or (len(part) >= _SHORTEST_ABBREVIATION and stem.startswith(part))
        or (len(stem) > _SHORTEST_ABBREVIATION and part.startswith(stem))
    )


@functools.lru_cache(maxsize=4096)
def _stem_outer_names(heading: str) -> frozenset[tuple[str, ...]]:
    return frozenset(_stem_parts(one) for name in heading.split(", ") for one in _list_outer_names(name))


def _list_outer_names(name: str) -> list[str]:
    """The first part, and the types or modules nested in it. Lua's `M` stands for the file's own module."""
    first, *rest = name.removeprefix("M.").removeprefix("_M.").split(".")
    return [first, *(part for part in rest[:-1] if part[:1].isupper())]


@functools.lru_cache(maxsize=4096)
def _stem_parts(name: str) -> tuple[str, ...]:
    return tuple(map(words.stem, words.split_identifier(name)))


# For a passage that is not embedded yet, the cosine is estimated from its BM25 score.
ASSUMED_COSINE = 0.15
ASSUMED_COSINE_PER_WORDS = 0.3
# A hit that scores this much below the best has about a third of its say in the feedback.
FEEDBACK_TEMPERATURE = 0.05
# The first hits of code are mostly from one file, whose other passages they would only repeat.
FEEDBACK_SHARE_OF_CODE = 0.25
# With fewer candidates, the first hits are most of the store and say nothing about the query.
_MIN_FEEDBACK_CANDIDATES = 15
_DATED_CANDIDATES = 15
_QUOTED_CANDIDATES = 1000
_MAX_TERMS = 128
# Between these numbers of terms, a query turns from a question into a paragraph.
_SHORT_QUERY_TERMS, _LONG_QUERY_TERMS = 12, 30
_SPEAKER = r"(?:\[[^\]\n]{1,30}\] ?)?\w[^\n:]{0,29}: "
_TWO_TURNS = re.compile(rf"{_SPEAKER}.*\n+{_SPEAKER}")


class Query(NamedTuple):
    text: str
    terms: list[str]
    get_vector: Callable[[], Vector] | None
    """It waits for the model, so call it as late as possible."""


def find_semantic(reader: Reader, query: Query, selection: Filter, count: int, hidden: set[int]) -> list[Hit]:
    if not query.get_vector:
        return []
    cosines = reader.semantic_scores(query.get_vector(), selection, count)
    hits = ranking.load_hits(reader, sorted(cosines.keys() - hidden))
    unknown = _find_unknown_to_model(reader, query, hits)
    for key, hit in hits.items():
        hit.cosine = None if key in unknown else cosines[key]
        ranking.add_score(hit, meaning=cosines[key])
    return list(hits.values())


def find_hybrid(reader: Reader, query: Query, selection: Filter, count: int, hidden: set[int]) -> list[Hit]:
    """Without a vector this is a keyword search, and spelling is not corrected."""
    terms, asked = _choose_terms(reader, query)
    matches, when, quoted = reader.matches(asked, selection), DateFeature(query.text), QuotedWords(query.text)
    candidates = set(matches.best(count))
    if quote_weight := _weigh_quotes(terms) if quoted else 0:
        candidates.update(_find_quoted(reader, matches, quoted, count))
    hits = ranking.load_hits(reader, sorted(candidates - hidden))
    vectors: dict[int, Vector] = {}
    if query.get_vector:
        vectors, period = reader.vectors(sorted(candidates)), when.narrow(selection)
        close = set(reader.semantic_scores(query.get_vector(), selection, count))
        if period:
            close.update(reader.semantic_scores(query.get_vector(), period, _DATED_CANDIDATES))
        vectors |= reader.vectors(sorted(close - candidates))
        hits = dict(sorted((hits | ranking.load_hits(reader, sorted(close - candidates - hidden))).items()))

    unknown = _find_unknown_to_model(reader, query, hits) if vectors else set()
    vectors = {key: vector for key, vector in vectors.items() if key not in unknown}
    cosines = _compute_cosines(query, vectors)
    by_passage, by_record = (_stretch(scores, terms, asked) for scores in matches.of(list(hits)))
    for (key, hit), bm25, record in zip(list(hits.items()), by_passage, by_record, strict=True):
        if key in unknown and not record and not when.score(hit):
            del hits[key]
            continue
        hit.cosine = cosines.get(key)
        assumed = ASSUMED_COSINE + ASSUMED_COSINE_PER_WORDS * bm25 if query.get_vector else 0
        if key in unknown:  # Such hits keep the order that a keyword search gives them.
            assumed = ASSUMED_COSINE + ASSUMED_COSINE_PER_WORDS * ranking.blend_keyword_scores(bm25, record)
        ranking.add_score(
            hit, meaning=cosines.get(key, assumed), words=bm25, record=record, date=when.score(hit)
        )
        if quote_weight:
            ranking.add_score(hit, quoted=quoted.measure(_format_hit(hit)) * quote_weight)
    _score_talk(list(hits.values()))
    _score_code([hit for hit in hits.values() if hit.kind == "code"], query.text, terms)
    _score_feedback([(hit, vectors[key]) for key, hit in hits.items() if key in vectors])
    return list(hits.values())


def _choose_terms(reader: Reader, query: Query) -> tuple[list[str], list[str]]:
    """The query's own terms, and all that the index is asked for."""
    terms = query.terms
    if query.get_vector and not languages.is_foreign(query.text):
        terms = correct_spelling(reader, terms)
    expanded = expand_terms(reader, query.text, ranking.select_rarest(reader, terms, _MAX_TERMS))
    return terms, repeat_terms(query.text, complete_terms(reader, query.text, terms, expanded))


def _find_quoted(reader: Reader, matches: Matches, quoted: QuotedWords, count: int) -> list[int]:
    """The index holds only stems, so the texts of its best matches are read for the very words."""
    keys = matches.best(_QUOTED_CANDIDATES)
    found: list[int] = []
    for start in range(0, len(keys), count):
        hits = ranking.load_hits(reader, keys[start : start + count])
        found += [key for key, hit in hits.items() if quoted.measure(_format_hit(hit))]
        if len(found) >= count:
            break
    return found


def _weigh_quotes(terms: list[str]) -> float:
    """In a pasted paragraph, quotes are only punctuation."""
    return 1 - _measure_length(terms)


def _measure_length(terms: list[str]) -> float:
    """From 0 for a question to 1 for a paragraph."""
    count = sum(" " not in term for term in terms)
    return min(1.0, max(0.0, (count - _SHORT_QUERY_TERMS) / (_LONG_QUERY_TERMS - _SHORT_QUERY_TERMS)))


def _format_hit(hit: Hit) -> str:
    return words.format_for_model(hit.title, hit.heading, hit.text or "")


def _find_unknown_to_model(reader: Reader, query: Query, hits: dict[int, Hit]) -> set[int]:
    """The hits that the model cannot compare with the query, because it does not know a language."""
    if not (model := reader.model()) or not knows_only_english(model.name):
        return set()
    if languages.is_foreign(query.text):
        return set(hits)
    return {
        key
        for key, hit in hits.items()
        if hit.text and not (hit.kind == "code" and hit.text.isascii()) and languages.is_foreign(hit.text)
    }


def _stretch(scores: list[float], terms: list[str], asked: list[str]) -> list[float]:
    """Raise the scores towards a best of 1 where no passage could hold all that was asked for.

    That is so for a long query, and for one with forms in several languages.
    """
    if not (best := max(scores, default=0.0)):
        return scores
    factor = max(1 + _measure_length(terms) * (1 / best - 1), len(set(asked)) / max(len(terms), 1))
    return [score * min(factor, 1 / best) for score in scores]


def _compute_cosines(query: Query, vectors: dict[int, Vector]) -> Scores:
    if not (vectors and query.get_vector):
        return {}
    products = np.vecdot(np.array(list(vectors.values())), np.asarray(query.get_vector()))
    return dict(zip(vectors, products.tolist(), strict=True))


def _score_talk(hits: list[Hit]) -> None:
    """The model separates the turns of a conversation poorly, so there words and dates count more.

    All hits get the same factor. Otherwise a conversation would outrank an equally good note.
    """
    turns = sum(hit.kind != "code" and bool(_TWO_TURNS.match(hit.text or "")) for hit in hits)
    if 2 * turns > len(hits):
        for hit in hits:
            ranking.add_score(hit, talk=hit.reasons.get("words", 0) + hit.reasons.get("date", 0))


def _score_code(hits: list[Hit], query: str, terms: list[str]) -> None:
    if not hits:
        return
    features = CodeFeatures(query, terms, {hit.source for hit in hits if hit.source})
    for hit in hits:
        ranking.add_score(
            hit,
            definition=features.definition(hit),
            path=features.path(hit),
            name=features.name(hit),
            auxiliary=features.auxiliary(hit),
        )


def _score_feedback(embedded: list[tuple[Hit, Vector]]) -> None:
    """Pseudo-relevance feedback: favour hits that are more like the best hits than like the average."""
    if len(embedded) < _MIN_FEEDBACK_CANDIDATES:
        return
    matrix = np.array([vector for _, vector in embedded])
    scores = np.array([hit.score for hit, _ in embedded])
    weights = np.exp((scores - scores.max()) / FEEDBACK_TEMPERATURE)
    shares = (weights / weights.sum() - 1 / len(weights)).astype(matrix.dtype)
    similarity = np.vecdot(matrix, np.einsum("i,ij->j", shares, matrix))
    for (hit, _), amount in zip(embedded, similarity.tolist(), strict=True):
        ranking.add_score(hit, feedback=amount * (FEEDBACK_SHARE_OF_CODE if hit.kind == "code" else 1))
