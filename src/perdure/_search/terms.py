"""Adds to a query's terms what only the store can tell: the forms, spellings and completions to ask for."""

import re
from collections import Counter
from collections.abc import Sequence

from perdure._base import languages, spellings, word_forms, words
from perdure._storage.derived import PREFIX_MARK
from perdure._storage.protocol import Reader

# A pasted page is looked up by the forms of its first words only.
_EXPANDED_CHARACTERS = 1000
_STARRED = re.compile(r"(?<![\w*])(\w{2,40})\*(?![\w*])")
_LETTER_WITH_SIGN = re.compile(r"\b[A-Za-z](?:\+\+|#)")
# An unknown word is taken as the start of a longer one, if it is this long and the query this short.
_SHORTEST_START = 4
_MAX_TERMS_TO_COMPLETE = 3
_MAX_PREFIXES = 4
_LONG_QUERY_WORDS = 20
_MAX_REPEATS = 4
_FORM_WEIGHT = 2
_UNSPACED_ALPHABETS = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]+"
_MAX_PHRASES = 100
# The index holds stems. These endings make words whose stem may be shorter than what was typed of them.
_ENDINGS = (
    "e es ed ing y ies er al ally ation ational ization ize ity ility ive ment ement ent ence ance ant able "
    "ible ness ful ous ism ical icate ion ator"
)


def expand_terms(reader: Reader, query: str, terms: Sequence[str]) -> list[str]:
    """The terms, with those other spellings and forms of the query's words that are indexed.

    A term counts as often as it is listed.
    """
    start = query[:_EXPANDED_CHARACTERS]
    forms = _find_forms(reader, start)
    others = list(dict.fromkeys(spellings.list_spellings(start) + _list_phrases(start)))
    others = reader.filter_indexed_terms(others) if others else []
    # C++ does not ask for vitamin C.
    dropped = {match[0].lower() for match in _LETTER_WITH_SIGN.findall(start)}
    if dropped:
        dropped -= set(words.extract_terms(_LETTER_WITH_SIGN.sub(" ", query)))
    # Outside Latin letters every word is indexed with its stem, so the word itself would count twice.
    dropped.update(word for word in forms if not re.match(languages.LATIN_WORD, word))
    found = [term for term in terms if term not in dropped]
    found = list(dict.fromkeys([*found, *others, *(form for one in forms.values() for form in one)]))
    has_parts = any(" " in form for one in forms.values() for form in one)  # They outweigh the word already.
    if forms.keys() - dropped and not has_parts and languages.is_foreign(start):
        # Such a word is still needed for text in other languages, but it counts less than its stem.
        return found + [term for term in found if term not in forms] * (_FORM_WEIGHT - 1)
    return found


def _list_phrases(query: str) -> list[str]:
    """Runs that may be one word: three letters in Thai and its neighbours, two syllables in Vietnamese."""
    if query.isascii():
        return []
    runs = [(words.split(words.fold(run)), 3) for run in re.findall(_UNSPACED_ALPHABETS, query)]
    if languages.detect_latin(query) == "vietnamese":
        runs.append((words.split(words.fold(query)), 2))
    found = [" ".join(run[at : at + size]) for run, size in runs for at in range(len(run) - size + 1)]
    return found[:_MAX_PHRASES]


def _find_forms(reader: Reader, query: str) -> dict[str, list[str]]:
    """The indexed forms of each word that has any, in all languages of the store."""
    english = languages.COMMON_WORDS[languages.ENGLISH]
    is_english = len(english.intersection(query.lower().split())) > 1 and not languages.is_foreign(query)
    if is_english and query.isascii():
        return {}
    marks = {word_forms.mark_language(name): name for name in word_forms.ALL_LANGUAGES}
    common = languages.list_common_words(query) | english
    pairs = [
        (words.fold(word), form)
        for language in map(marks.__getitem__, reader.filter_indexed_terms(list(marks)))
        for word, forms in word_forms.list_query_forms(query, language)
        if word not in common
        for form in forms + _split_compound(reader, word, language)
    ]
    indexed = set(reader.filter_indexed_terms([form for _, form in pairs])) if pairs else set()
    found: dict[str, list[str]] = {}
    for word, form in pairs:
        if form in indexed:
            found.setdefault(word, []).append(form)
    return found


def _split_compound(reader: Reader, word: str, language: str) -> list[str]:
    """The two parts of the word, if both are words of the store."""
    if not (splits := word_forms.list_splits(word, language)):
        return []
    known = set(reader.filter_indexed_terms(list({part for split in splits for part in split})))
    whole = [split for split in splits if known.issuperset(split)]
    return list(max(whole, key=lambda split: min(map(len, split)), default=()))


def complete_terms(reader: Reader, query: str, terms: list[str], expanded: list[str]) -> list[str]:
    """Turn `kube*` into a prefix, and also an unknown word of a short query. Only `matches` takes these."""
    starred = {words.fold(word) for word in _STARRED.findall(query)}
    starts = [term for term in starred if term.isalnum()]
    if len(terms) <= _MAX_TERMS_TO_COMPLETE and '"' not in query and set(expanded) <= set(terms):
        long = [term for term in terms if len(term) >= _SHORTEST_START and term.isalpha()]
        starts += set(long).difference(reader.filter_indexed_terms(long))
    starts = sorted(set(starts))[:_MAX_PREFIXES]
    whole = [word for start in starts for word in _list_words_with_shorter_stems(start)]
    whole = reader.filter_indexed_terms(whole) if whole else []
    prefixes = [start + PREFIX_MARK for start in starts]
    return [*(term for term in expanded if term not in starts), *prefixes, *whole]


def list_prefixes(query: str) -> tuple[str, ...]:
    """What a word may start with to match the query."""
    terms = words.extract_terms(query)
    short = terms if len(terms) == 1 and '"' not in query else []
    return (*map(words.fold, _STARRED.findall(query)), *(one for one in short if len(one) >= _SHORTEST_START))


def _list_words_with_shorter_stems(start: str) -> list[str]:
    """Such as `organization` for `organiz`, which is indexed as `organ`. One word for each stem."""
    longer = [
        start + ending[typed:]
        for ending in _ENDINGS.split()
        for typed in range(len(ending))
        if start.endswith(ending[:typed])
    ]
    by_stem = {words.stem(word): word for word in [*longer, start]} if start.isascii() else {}
    return [word for stem, word in by_stem.items() if not stem.startswith(start)]


def repeat_terms(query: str, terms: list[str]) -> list[str]:
    """A long query is about the words that it repeats, so each counts as often as it occurs."""
    counts = Counter(map(words.stem, words.split(words.fold(query))))
    if counts.total() < _LONG_QUERY_WORDS:
        return terms
    stems = {term: words.stem(term) for term in terms if term.isalnum()}
    listed = Counter(stems.values())
    by_stem = {stem: term for term, stem in stems.items()}
    more = {term: min(counts[stem], _MAX_REPEATS) - listed[stem] for stem, term in by_stem.items()}
    return terms + list(Counter(more).elements())
