"""How text becomes searchable words, for stored text and for queries alike.

Text is prepared here and the database only splits it at spaces and punctuation and stems it, so any
SQLite can read the index and every back end finds the same things.
"""

import functools
import re
import threading
import unicodedata

from perdure._base import languages

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul. Each character is a word, and queries ask for pairs.
UNSPACED = (
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
)
UNSPACED += "\U00020000-\U000323af]"
# Accents, Hebrew and Arabic vowel points, Arabic's filler, and Devanagari's nukta.
ACCENTS = "[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670\u093c]"
# Devanagari writes a nasal as a dot, as a crescent, or as half a letter before a consonant of its own class.
_NASAL = "ँ|ङ्(?=[क-घ])|ञ्(?=[च-झ])|ण्(?=[ट-ढ])|न्(?=[त-ध])|म्(?=[प-भ])"
# Soft hyphens, joiners, marks of direction, fillers and variation selectors.
INVISIBLE = "[\u00ad\u034f\u061c\u115f\u1160\u180b-\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164"
INVISIBLE += "\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e01ef]"
ZERO_WIDTH_SPACE = "\u200b"
# Signs that normalising would turn into letters or digits of the word beside them.
_SUPERSCRIPTS = "[™℠№℃℉ℹⓂ₨㊗㊙¼-¾⅐-⅞①-⑳]|[¹²³⁰⁴-⁹]+"
# A letter that no language writes starts the tokens that are made here, so no text has them by chance.
_MADE = "ǂ"
_PLAIN_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe", "ð": "d", "þ": "th"}
# The marks that many scripts write vowels with are part of a word, though \w leaves them out.
_LETTER = r"[\w\u0900-\u0963\u0966-\u0dff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]"

_WORD_BOUNDARY = re.compile(r"_|[a-z0-9][A-Z]|[A-Z][A-Z][a-z]")
_IDENTIFIER = re.compile(r"[A-Za-z0-9_]+")
_ASCII = bytes(range(128))
# For `bytes.translate`: all but the characters of identifiers become spaces.
_IDENTIFIER_BYTES = bytes(code if _IDENTIFIER.match(chr(code)) else ord(" ") for code in range(256))
_WORD_BYTES = _IDENTIFIER_BYTES.replace(b"_", b" ")
# Those of identifiers, with "A" for each capital, and "a" for each small letter and digit.
_SHAPES = re.sub(b"[A-Z]", b"A", re.sub(b"[a-z0-9]", b"a", _IDENTIFIER_BYTES))
_PART = re.compile(r"[A-Z][a-z]+[0-9]*|[a-z]+[0-9]*|[A-Z](?:[A-Z](?![a-z]))*[0-9]*|[0-9]+")

_STOP_WORDS = frozenset(
    """a about also am an and any are as at be been being both but by can could did do does during for from
    had has have he her him his how i if in into is it its likely many me might much my of on or our s she
    should so some such t than that the their them then there these they this those through to us was we were
    what when where which who whom why will with would you your""".split()  # noqa: SIM905
)
_WHAT_KIND = re.compile(r"\b(?:what|which) (?:kind|type|sort)s? of\b", re.I)
_UNSTEMMED = ("hebrew", "vietnamese")
_MAX_REPLACED_SIGNS = 20  # Up to here, a pass of `replace` for each is quicker than one of `translate`.

_thread = threading.local()  # Each thread has its own tokenizer and stemmers.


class _Separators(dict[int, str]):
    """For `str.translate`: signs outside ASCII become spaces, and the digits of every script 0 to 9.

    SQLite's tokenizer takes any character that is newer than its tables for a letter, as most emoji are.
    """

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if category == "Nd":
            character = str(unicodedata.decimal(character))
        elif code > 127 and category[0] not in "LN" and category not in ("Mn", "Mc"):
            character = " "
        self[code] = character
        return character


_SEPARATORS = _Separators()


def prepare_for_index(text: str) -> str:
    """The text as the full-text index takes it, followed by the other spellings of its identifiers."""
    plain = _strip_accents(text)
    encoded = plain.encode(errors="replace")
    shape = encoded.translate(_SHAPES).decode()
    if "_" not in shape and "aA" not in shape and "AAa" not in shape:  # As `_WORD_BOUNDARY`, but quicker.
        return _fold_case(plain)
    names = encoded.translate(_IDENTIFIER_BYTES).decode().split()
    return " ".join([_fold_case(plain), *filter(None, map(_spell_identifier, names))])


def extract_terms(query: str) -> list[str]:
    """The words and phrases to look for, any of which may match. A phrase is words joined by spaces."""
    found: list[str] = []
    pieces = _split_at_quotes(_strip_accents(query))
    for number, piece in enumerate(pieces):
        if number % 2 and number < len(pieces) - 1:
            found.append(" ".join(split(_fold_case(piece))))
        else:
            for chunk in _WHAT_KIND.sub("what", piece).split():
                found += _split_chunk(chunk)
    distinct = [term for term in dict.fromkeys(found) if term]
    common = _list_stop_words(query)
    return [term for term in distinct if term not in common] or distinct


def find_quoted(query: str) -> list[str]:
    return _split_at_quotes(query)[1:-1:2]


def fold(text: str) -> str:
    """The text without case and accents, and with a space for each sign outside ASCII."""
    return _fold_case(_strip_accents(text))


def collect_non_ascii(text: str) -> str:
    """Each character outside ASCII, once. Searching these is much quicker than searching the text."""
    rest = text.encode(errors="surrogatepass").translate(None, _ASCII)
    return "".join(set(rest.decode(errors="surrogatepass")))


def remove_invisible(text: str) -> str:
    return re.sub(INVISIBLE, "", text.replace(ZERO_WIDTH_SPACE, " "))


def make_token(kind: str, value: str) -> str:
    """A token for the index that equals no word. Its last digit keeps the English stemmer off it."""
    return f"{_MADE}{kind}{_MADE}{value}0"


@functools.lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    """Stem a folded word: by its script's usual language, or with FTS5's Porter stemmer as the index does."""
    if word > "\u0370":
        for script, (language, *_) in languages.SCRIPTS.items():
            if re.fullmatch(f"[{script}]+", word):
                # Folding took the mark off the й that many Russian endings have.
                return stem_in(re.sub("(?<=[аеоуыя])и$", "й", word), language)
    import apsw

    if not hasattr(_thread, "porter"):
        _thread.connection = apsw.Connection(":memory:")
        _thread.porter = _thread.connection.fts5_tokenizer("porter", ["ascii"])
    stems = _thread.porter(
        word.encode(errors="replace"),
        apsw.FTS5_TOKENIZE_QUERY,
        None,
        include_offsets=False,
        include_colocated=False,
    )
    return " ".join(stems) or word


def stem_in(word: str, language: str) -> str:
    """Stem a lower-case word with the language's Snowball stemmer, if there is one."""
    if language in _UNSTEMMED:
        return word
    if not hasattr(_thread, language):
        import Stemmer

        setattr(_thread, language, Stemmer.Stemmer(language, 0))
    return str(getattr(_thread, language).stemWord(word)) or word


def split(folded: str) -> list[str]:
    if folded.isascii():
        return folded.encode().translate(_WORD_BYTES).decode().split()
    return re.findall(r"[^\x00-/:-@\[-`{-\x7f]+", folded.translate(_SEPARATORS))


def split_identifier(name: str) -> list[str]:
    """The words of an identifier or a file's name, however they are joined."""
    return [part.lower() for part in _PART.findall(name)]


def find_spans(text: str) -> list[tuple[tuple[int, int], str]]:
    """Each word of the text as it is written, with its place."""
    word = rf"{UNSPACED}|(?:(?!{UNSPACED})(?:{_LETTER}|{ACCENTS}|[\u00ad\u200c\u200d]))+"
    # The long pattern takes 5 ms to compile.
    return [(match.span(), match[0]) for match in re.finditer(r"\w+" if text.isascii() else word, text)]


def format_context(title: str | None, heading: str) -> str:
    """The context of a passage, for both kinds of search: its record's title, then its heading."""
    if not title or heading.startswith(title):
        return heading
    return f"{title} > {heading}" if heading else title


def format_for_model(title: str | None, heading: str, text: str) -> str:
    above = format_context(title, heading)
    return f"{above}\n{text}" if above else text


def _split_at_quotes(query: str) -> list[str]:
    return re.split('["“”„«»「」]', query)


def _list_stop_words(query: str) -> frozenset[str]:
    foreign = languages.list_common_words(query)
    if not foreign:
        return _STOP_WORDS
    # They are compared as written, because without its accents such a word may be another.
    written = unicodedata.normalize("NFC", query).lower().split()
    return _STOP_WORDS.union(map(fold, foreign.intersection(word.strip("¿?,.;") for word in written)))


def _split_chunk(chunk: str) -> list[str]:
    found = []
    for number, run in enumerate([chunk] if chunk.isascii() else re.split(f"({UNSPACED}+)", chunk)):
        words = split(_fold_case(run))
        if number % 2:
            found += [" ".join(words[start : start + 2]) for start in range(max(1, len(words) - 1))]
            continue
        found += words
        if len(words) > 1 and "'" not in run and "’" not in run:
            found.append(" ".join(words))  # An exact `src/io/cache.py` then scores best.
        for name in _IDENTIFIER.findall(run):
            found += _spell_identifier(name).split()
    return found


@functools.lru_cache(maxsize=50_000)
def _spell_identifier(name: str) -> str:
    """Make load_user_prefs and loadUserPrefs find each other: give the parts and the joined whole."""
    if len(name) > 100 or not _WORD_BOUNDARY.search(name):
        return ""
    pieces = [piece for piece in name.split("_") if piece]
    parts = [part for piece in pieces if _WORD_BOUNDARY.search(piece) for part in _PART.findall(piece)]
    if len(pieces) > 1:
        parts.append("".join(pieces))
    return " ".join(parts).lower()


def _strip_accents(text: str) -> str:
    if text.isascii():
        return text
    present = collect_non_ascii(text)
    if re.search(f"{INVISIBLE}|{_SUPERSCRIPTS}", present):
        text = re.sub(_SUPERSCRIPTS, r" \g<0> ", remove_invisible(text))
    if "ँ" in present or "्" in present:
        text = re.sub(_NASAL, "ं", text)
    return unicodedata.normalize("NFC", re.sub(ACCENTS, "", unicodedata.normalize("NFKD", text)))


def _fold_case(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = text.casefold()
    present = collect_non_ascii(text)
    signs = [one for one in present if _SEPARATORS[ord(one)] != one]
    if len(signs) > _MAX_REPLACED_SIGNS:
        text, signs = text.translate(_SEPARATORS), []
    for sign in signs:
        text = text.replace(sign, _SEPARATORS[ord(sign)])
    for letter in _PLAIN_LETTERS.keys() & present:
        text = text.replace(letter, _PLAIN_LETTERS[letter])
    if not re.search(UNSPACED, present):
        return text
    return re.sub(f"{UNSPACED}+", lambda run: f" {' '.join(run[0])} ", text)


def extract_stems(text: str) -> set[str]:
    return {stem(word) for term in extract_terms(text) for word in term.split()}
