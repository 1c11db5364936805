"""Bytes become text, whatever saved them."""

import codecs
import re
from collections import Counter

from perdure._sources.reading import Unreadable

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DECLARED = re.compile(rb"""(?:coding[:=]|charset=)[ "']{0,3}([-\w]{2,20})""", re.I)
_CONTROLS = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
_SAMPLE = 64 * 1024
# Rarer code pages fit any short text as well as these do, and would win by chance.
_NOT_LATIN = ["cp1251", "cp1253", "cp1255", "cp1256", "cp874", "koi8_r", "cp866", "iso8859_5",
              "cp932", "euc_jp", "gb18030", "big5", "cp949"]  # fmt: skip
# The Latin code pages, likeliest first, with the accented letters of each language that is written in them.
_WESTERN = "àâçéèêëîïôùûœüäöß áéíñóúü¿¡ àáâãçéêíóôõúºª àèéìòùçíïóú åäöæøéü áðéíóúýþæö"
_CENTRAL = "ąćęłńóśźż áčďéěíňóřšťúůýž áäčďéíĺľňóôŕšťúýž áéíóöőúüű čćđšž ăâîşţ"
_LATIN = {
    "cp1252": _WESTERN,
    "cp1250": _CENTRAL,
    "iso8859_2": _CENTRAL,
    "cp1254": "çğıİöşüâ",
}
_SIGNS = "‘’“”„«»–—…•·€£¥°§©®™±×½µ²\xa0"


def decode(data: bytes) -> tuple[str, list[str]]:
    """The text, with every kind of line end as a newline, and warnings about what had to be guessed."""
    encoding, is_guess = _encoding(data)
    try:
        text, warnings = data.decode(encoding), [f"not UTF-8; read as {encoding}"] if is_guess else []
    except UnicodeDecodeError:
        text, warnings = data.decode(encoding, "replace"), [f"bytes that are not {encoding} were replaced"]
    _refuse_binary(text)
    # In a file of newlines, a lone carriage return redraws a line and no editor counts it.
    line_end = " " if text.count("\n") > 1 else "\n"
    text = text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", line_end)
    return text.replace("\0", " "), warnings


def _refuse_binary(text: str) -> None:
    sample = text[:_SAMPLE].rstrip("\0")
    if len(_CONTROLS.findall(sample)) > 1 + len(sample) // 50:
        raise Unreadable("not a text file")


def _encoding(data: bytes) -> tuple[str, bool]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding, False
    if wide := _unmarked_wide(data[:_SAMPLE]):
        return wide, False
    as_utf8 = data.decode("utf-8", "ignore")
    invalid = len(data) - len(as_utf8.encode())
    # Legacy text is seldom valid UTF-8 by chance, so this is UTF-8 with some damage at worst.
    if invalid <= (len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))) // 2:
        return "utf-8", False
    _refuse_binary(data[:_SAMPLE].decode("latin-1"))
    if declared := _declared(data):
        return declared, False
    return _guess(data), True


def _unmarked_wide(sample: bytes) -> str | None:
    """UTF-16 and UTF-32 without a mark show by where the zero bytes of spaces and Latin letters fall."""
    if b"\0" not in sample:
        return None
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        text = sample.decode(encoding, "replace")
        plain = len(text.encode("ascii", "ignore"))
        if plain > len(text) // 10 and not _CONTROLS.search(text) and "\ufffd" not in text[:-1]:
            return encoding
    return None


def _declared(data: bytes) -> str | None:
    """The encoding that HTML, XML or a script names for itself, if the file is really in it."""
    if not (declared := _DECLARED.search(data[:1024])):
        return None
    try:
        encoding = codecs.lookup(declared[1].decode()).name
        # Browsers read Latin-1 as Windows-1252, so that is what such pages hold.
        encoding = "cp1252" if encoding == "iso8859-1" else encoding
        if "escape" in encoding or declared[0].decode(encoding) != declared[0].decode():
            return None
        data.decode(encoding)
    except (LookupError, ValueError):
        return None
    return encoding


def _guess(data: bytes) -> str:
    sample = b"\n".join(line for line in data.splitlines() if not line.isascii())
    if not _looks_latin(sample[:_SAMPLE]):
        import charset_normalizer

        matches = charset_normalizer.from_bytes(sample, cp_isolation=_NOT_LATIN, preemptive_behaviour=False)
        if best := matches.best():
            return best.encoding
    counts = Counter(sample[:_SAMPLE])

    def fit(encoding: str) -> int:
        """How many of the high bytes spell the letters of a single language, or punctuation."""
        alphabets = (f"{letters}{letters.upper()}{_SIGNS}" for letters in _LATIN[encoding].split())
        return max(sum(counts[byte] for byte in _high(each, encoding)) for each in alphabets)

    # One stray letter is no reason to leave the likeliest.
    best_fit = max(_LATIN, key=fit)
    return best_fit if fit(best_fit) > fit("cp1252") * 1.05 + 1 else "cp1252"


def _high(characters: str, encoding: str) -> set[int]:
    return {byte for byte in characters.encode(encoding, "ignore") if byte >= 0x80}


def _looks_latin(sample: bytes) -> bool:
    """Accents scattered among ASCII letters. Other scripts fill whole words with high bytes."""
    high = len(re.findall(rb"[\x80-\xff]", sample))
    return sum(map(len, re.findall(rb"[\x80-\xff]{3,}", sample))) * 4 < high
