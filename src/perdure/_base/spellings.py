"""Other spellings of what is more than letters: C++, phone numbers, versions, emoji, Müller as Mueller.

A text is indexed with them and a query asks for them, so each spelling finds the others.
"""

import re
import unicodedata

from perdure._base import words

# Each pattern starts with a literal or a small class, which keeps the scan of a large folder quick.
_SIGNS = re.compile(r"(?:\+\+|#)(?<=[A-Za-z]\+\+|.[A-Za-z]#)(?![A-Za-z_+#])")
_NAME_BEFORE = re.compile(r"[A-Za-z]+$")
_DOT_NAME = re.compile(r"""\.(?:(?<![^\s("'`/,*\[]\.)([A-Za-z]{2,20})(?![\w(])|(NET|Net)\b)""")
_NUMBER = re.compile(r"[0-9][0-9 ().,/'-]*[0-9]|[0-9]")
_DIGIT_GROUPS = re.compile(r"[0-9]+(?:(?:[ ./-]|\) ?| ?\(| - )[0-9]+)*")
_DATE_OR_DECIMAL = re.compile(r"\d{4}-\d\d-\d\d\b.*|\d+\.\d+")
_THOUSANDS = re.compile(r"[0-9]{1,3}(?:[,.' ][0-9]{3})+(?![0-9])")
_VERSION = re.compile(r"[0-9]+(?:\.[0-9]+)*")
# The patterns above find nothing in a text of only these bytes.
_IRRELEVANT = bytes(range(256)).translate(None, b"+#.0123456789")
_PHONE_DIGITS = range(7, 16)
# The ends of a phone number stay the same with or without the codes for the country and the area.
_PHONE_ENDS = (7, 9)
_EMOJI = "[\u2600-\u27bf\u2b50\U0001f300-\U0001f3fa\U0001f400-\U0001faff]"
_TRANSCRIBED = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe"})
_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
# Without one of these, `_spell_unicode` finds nothing. The marks compose to the letters before them.
_SPELLED = f"[äöüåø\u0308\u030a\u0344]|{_EMOJI}|{words.INVISIBLE}"


def list_spellings(text: str) -> list[str]:
    """Words and phrases, ready for the index."""
    found = []
    if not text.isascii():
        if re.search(_SPELLED, words.collect_non_ascii(text).lower()):
            found += _spell_unicode(text)
            text = words.remove_invisible(text)
        text = unicodedata.normalize("NFKC", text)
        for dash in _DASHES:
            text = text.replace(dash, "-")
    if not text.encode(errors="replace").translate(None, _IRRELEVANT):
        return found
    text = f" {text}"
    for match in _SIGNS.finditer(text) if "+" in text or "#" in text else ():
        found.append(_find_name_before(text, match.start()) + ("sharp" if match[0] == "#" else "plusplus"))
    found += [f"dot{name or net}".lower() for name, net in _DOT_NAME.findall(text)]
    for match in _NUMBER.finditer(text):
        if text[match.start() - 1].isalpha():
            found += _spell_version(_find_name_before(text, match.start()), match[0])
        if len(match[0]) > 4:
            found += _spell_number(match[0])
    return found


def _find_name_before(text: str, end: int) -> str:
    match = _NAME_BEFORE.search(text, max(0, end - 20), end)
    return match[0].lower() if match else ""


def _spell_version(name: str, number: str) -> list[str]:
    """Take v1.2 and python3.11 apart."""
    version = _VERSION.findall(number)[0]
    if name == "v":
        return [version.replace(".", " ")]
    return [name, version.replace(".", " ")] if name and "." in version else []


def _spell_number(number: str) -> list[str]:
    found = [re.sub("[^0-9]", "", number)] if _THOUSANDS.fullmatch(number) else []
    for written in _DIGIT_GROUPS.findall(number.replace("(0)", "")):
        digits = re.sub("[^0-9]", "", written)
        if len(digits) in _PHONE_DIGITS and not _DATE_OR_DECIMAL.fullmatch(written):
            found += [digits] * (digits != written)
            found += [words.make_token("phone", digits[-end:]) for end in _PHONE_ENDS if len(digits) >= end]
    return list(dict.fromkeys(found))


def _spell_unicode(text: str) -> list[str]:
    found = [words.make_token("emoji", f"{ord(emoji):x}") for emoji in re.findall(_EMOJI, text)]
    for chunk in text.split():
        if chunk.isascii():
            continue
        lower = unicodedata.normalize("NFC", chunk).lower()
        if re.search("[äöüåø]", lower):
            found += words.split(words.fold(lower.translate(_TRANSCRIBED)))
        # An invisible character may stand inside a word, or between two.
        if re.search(rf"\w{words.INVISIBLE}+\w", chunk) and not re.search(words.UNSPACED, chunk):
            apart, joined = re.sub(words.INVISIBLE, " ", chunk), re.sub(words.INVISIBLE, "", chunk)
            found += words.split(words.fold(joined if words.ZERO_WIDTH_SPACE in chunk else apart))
    return found
