"""Bytes become text, whatever saved them. chardet names any encoding that is neither UTF-8 nor declared."""

import codecs
import json
import re

from perdure._ingest.readers.document import Unreadable

_SAMPLE = 64 * 1024
_CONTROLS = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
_DECLARED = re.compile(rb"""(?:coding[:=]|charset=)[ "']{0,3}([-\w]{2,20})""", re.I)
_WIDE = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_USUAL = "cp1252"
# Rarer code pages fit a short text as well as these do, and would win by chance.
_LEGACY = (_USUAL, "cp1250", "iso8859-2", "cp1254", "cp1257", "cp1251", "koi8-r", "cp866", "iso8859-5",
           "cp1253", "cp1255", "cp1256", "cp874", "cp932", "euc_jis_2004", "gb18030", "big5hkscs",
           "cp949")  # fmt: skip
# One or two accents say little, so another code page has to fit this much better than the usual one.
_MARGIN = 1.3


def decode(data: bytes) -> tuple[str, list[str]]:
    """The text, fit to store, and warnings about what had to be guessed. A binary file is Unreadable."""
    text, warnings = decode_as_is(data)
    sample = text[:_SAMPLE].rstrip("\0")
    if len(_CONTROLS.findall(sample)) > 1 + len(sample) // 50:
        raise Unreadable("not a text file")
    return text.replace("\0", " "), warnings


def decode_as_is(data: bytes) -> tuple[str, list[str]]:
    """Every kind of line end becomes a newline, but noise and zeros stay for a caller that looks for them."""
    known = _unicode(data) or _declared(data)
    encoding = known or _guess(data)
    try:
        text, warnings = data.decode(encoding), [] if known else [f"not UTF-8; read as {encoding}"]
    except UnicodeDecodeError:
        text, warnings = data.decode(encoding, "replace"), [f"bytes that are not {encoding} were replaced"]
    # In a file of newlines, a lone carriage return redraws a line and no editor counts it.
    line_end = " " if text.count("\n") > 1 else "\n"
    return text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", line_end), warnings


def _unicode(data: bytes) -> str | None:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return json.detect_encoding(data)
    if b"\0" in data[:_SAMPLE]:
        import chardet

        if (wide := chardet.detect(data[:_SAMPLE], compat_names=False)["encoding"]) in _WIDE:
            return wide
    as_utf8 = data.decode("utf-8", "ignore")
    invalid = len(data) - len(as_utf8.encode())
    # Legacy text is seldom valid UTF-8 by chance, so this is UTF-8 with some damage at worst.
    return "utf-8" if invalid <= (len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))) // 2 else None


def _declared(data: bytes) -> str | None:
    """The encoding that a page, a script or a card names for itself, if the file is really in it."""
    if not (declared := _DECLARED.search(data[:1024])):
        return None
    try:
        encoding = codecs.lookup(declared[1].decode()).name
        # Browsers read Latin-1 as Windows-1252, so that is what such pages hold.
        encoding = _USUAL if encoding == "iso8859-1" else encoding
        if "escape" in encoding or declared[0].decode(encoding) != declared[0].decode():
            return None
        data.decode(encoding)
    except (LookupError, ValueError):
        return None
    return encoding


def _guess(data: bytes) -> str:
    import chardet

    if len(data) > 1024:  # Pages of code or English would outvote the few lines that are in question.
        data = b"\n".join(line for line in data.splitlines() if not line.isascii())
    ranked = chardet.detect_all(data, ignore_threshold=True, compat_names=False, include_encodings=_LEGACY)
    fits = {one["encoding"] or _USUAL: one["confidence"] for one in ranked}
    return max(fits, key=lambda encoding: fits[encoding] * (_MARGIN if encoding == _USUAL else 1))
