"""The stems and parts by which the forms of a word find each other, in languages other than English.

They are indexed after the text, each marked with its language. A query is too short to tell its language
from, so it asks for its words' forms in each language that the store holds.
"""

import functools
import re
import unicodedata
from collections.abc import Iterator

from perdure._base import languages, words

_COMPOUNDING = ("german", "dutch", "swedish", "danish", "norwegian", "finnish", "hungarian", "estonian")
# A long word is indexed as its runs of this many letters. A part of it is then a phrase of such runs.
SHORTEST_PART = 4
COMPOUND_LENGTHS = range(8, 64)
# In a few words that show no language, such as a title, one this long is taken for a compound.
_LONE_COMPOUND = re.compile(r"\b[A-Z][a-z]{14,62}\b")
_TURKISH_ROOT_LETTERS = 5
# Articles, conjunctions and prepositions that are written as the start of the next word.
_ATTACHED = {
    "arabic": ("^[وف]?(?:[بك]?ال|لل)(?=..)", "^[وف](?=...)", "^[وف]?[بلك](?=...)"),
    "hebrew": ("^[והבלמשכ](?=..)", "^(?:ו[הבלמשכ]|[מש]ה|ש[בלמ]|כש)(?=..)", "^(?:ו[מש]ה|כשה)(?=..)"),
}
_LONGEST_WORD = 64
_ANY_SCRIPT = f"[{''.join(languages.SCRIPTS)}]"

ALL_LANGUAGES = tuple(
    dict.fromkeys([*languages.LATIN_LANGUAGES, *(name for one in languages.SCRIPTS.values() for name in one)])
)


def mark_language(language: str) -> str:
    """The token that every passage in the language has."""
    return words.make_token(language, "")


def list_index_forms(text: str, context: str) -> tuple[list[str], list[str]]:
    """The tokens to index after a passage's text, and after its context."""
    found: tuple[list[str], list[str]] = [], []
    for language, pattern in _detect_languages(f"{text}\n{context}"):
        found[0].append(mark_language(language))
        for tokens, part in zip(found, (text, context), strict=True):
            tokens += [_format_forms(word, language) for word in _find_words(part, language, pattern)]
    return found


def list_query_forms(text: str, language: str) -> Iterator[tuple[str, list[str]]]:
    """Each word that could be in the language, with the terms that find its forms."""
    scripts = [f"[{script}]+" for script, names in languages.SCRIPTS.items() if language in names]
    pattern = "|".join(scripts + [languages.LATIN_WORD] * (language in languages.LATIN_LANGUAGES))
    for word in dict.fromkeys(_find_words(text, language, pattern)):
        stems = _list_stems(word, language)
        terms = [words.make_token(language, stem) for stem in stems]
        if language in _COMPOUNDING:
            part = stems[0] if len(stems[0]) >= SHORTEST_PART else words.fold(word)
            terms += [_format_runs(part)] * (len(part) >= SHORTEST_PART)
        yield word, terms


def find_related(query: str, text: str) -> set[str]:
    """The words of the text, folded, that are forms or compounds of the query's words."""
    found = set()
    for language, pattern in _detect_languages(text):
        terms = _list_terms(query, language)
        for word in _find_words(text, language, pattern):
            if any(map(_format_forms(word, language).__contains__, terms)):
                found.add(words.fold(word))
    return found


@functools.lru_cache(maxsize=16)
def _list_terms(query: str, language: str) -> list[str]:
    return [term for _, forms in list_query_forms(query, language) for term in forms]


def list_splits(word: str, language: str) -> list[tuple[str, str]]:
    """The terms for both parts, for each place at which the word could be a compound."""
    if language not in _COMPOUNDING or len(word) not in COMPOUND_LENGTHS:
        return []

    def make_term(part: str) -> str:
        return words.make_token(language, _list_stems(part, language)[0])

    places = range(SHORTEST_PART, len(word) - SHORTEST_PART + 1)
    starts = [(end, at) for at in places for end in ((at, at - 1) if word[at - 1] == "s" else (at,))]
    return [(make_term(word[:end]), make_term(word[at:])) for end, at in starts]


def _detect_languages(text: str) -> list[tuple[str, str]]:
    """Each language of the text, with a pattern for its words."""
    latin = languages.detect_latin(text)
    if latin is None and len(text) < 200 and _LONE_COMPOUND.search(text):
        latin = "german"
    found = [(latin, languages.LATIN_WORD)] if latin and latin != languages.ENGLISH else []
    if not text.isascii():
        lower = text.lower()
        present = words.collect_non_ascii(lower)
        for script in languages.SCRIPTS if re.search(_ANY_SCRIPT, present) else ():
            if re.search(f"[{script}]", present) and re.search(f"[{script}]{{2}}", lower):
                found.append((languages.detect_in_script(lower, script), f"[{script}]+"))
    return found


def _find_words(text: str, language: str, pattern: str) -> list[str]:
    """Words keep their accents here, because the stemmers go by them."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", words.remove_invisible(text))
    if language == "turkish":
        text = re.sub(r"(?<=\w)['’]\w+", "", text).replace("I", "ı")  # An ending follows a name's apostrophe.
    elif language == "romanian":
        text = text.lower().replace("ş", "ș").replace("ţ", "ț")
    common = languages.COMMON_WORDS.get(language, ())
    found = re.findall(pattern, text.replace("İ", "i").lower())
    return [word for word in found if 1 < len(word) < _LONGEST_WORD and word not in common]


@functools.lru_cache(maxsize=50_000)
def _format_forms(word: str, language: str) -> str:
    tokens = [words.make_token(language, stem) for stem in _list_stems(word, language)]
    if language in _COMPOUNDING and len(word) in COMPOUND_LENGTHS:
        tokens.append(_format_runs(words.fold(word)))
    return " ".join(tokens)


def _format_runs(word: str) -> str:
    starts = range(len(word) - SHORTEST_PART + 1)
    return " ".join(words.make_token("", word[start : start + SHORTEST_PART]) for start in starts)


def _list_stems(word: str, language: str) -> list[str]:
    if language == "vietnamese":  # Words have one form, and differ by their accents.
        return [word]
    spellings = [word]
    if language in _ATTACHED:
        bare = re.sub(words.ACCENTS, "", word)
        spellings = [bare, *(re.sub(attached, "", bare) for attached in _ATTACHED[language])]
    elif language == "spanish" and word.endswith(("aces", "ices", "oces", "uces", "eces")):
        spellings.append(word[:-3] + "z")  # The stemmer does not join lápices and lápiz.
    stems = [words.stem_in(one, language) for one in dict.fromkeys(spellings)]
    if language == "turkish":  # The stemmer leaves many endings on, and most roots are short.
        stems.append(word[:_TURKISH_ROOT_LETTERS])
    return list(dict.fromkeys("".join(words.fold(stem).split()) or word for stem in stems))
