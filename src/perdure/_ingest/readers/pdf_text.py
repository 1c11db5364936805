"""Turns the glyphs of a PDF page into the text that a person sees, using their positions where needed."""

import ctypes
import re
import unicodedata
from itertools import groupby

import pypdfium2
from pypdfium2 import raw

from perdure._ingest.readers import superscripts

LINE_END_HYPHEN = "\x02"
"""PDFium joins the lines around a hyphen, and leaves this in its place."""

_ACCENTS = dict(zip("`´ˆ^˜~¯ˉ˘˙¨˚˝ˇ¸˛", "\u0300\u0301\u0302\u0302\u0303\u0303\u0304\u0304\u0306\u0307\u0308"
                    "\u030a\u030b\u030c\u0327\u0328", strict=True))  # fmt: skip
_ACCENT = re.compile(f"[{re.escape(''.join(_ACCENTS))}]")
_RIGHT_TO_LEFT = re.compile("[\u0590-\u08ff]{2,}")
_MAY_BE_RAISED = re.compile(r"(?<=[^\W_])[-−+]?\d")
_PRESENTATION_FORM = re.compile("[\ufb00-\ufdcf\ufe70-\ufefc]")
_CONTROL = re.compile("[\0\x01\x03-\x08\x0b\x0c\x0e-\x1f]")
_PRIVATE = re.compile("[\ue000-\uf8ff\ufffd]")
_RAISED_BY = 0.3  # Of the height of the character before it.


def extract(layer: pypdfium2.PdfTextPage) -> tuple[str, bool]:
    """Return the page's text, and whether that is all of it."""
    handle = layer.raw
    codes = (raw.FPDFText_GetUnicode(handle, at) for at in range(layer.count_chars()))
    glyphs = [chr(code) if code <= 0x10FFFF else "\ufffd" for code in codes]
    unknown = _find_unknown(layer, glyphs)
    for at in unknown:
        glyphs[at] = " "
    written = "".join(glyphs)
    for accent in _ACCENT.finditer(written):
        _attach_accent(layer, glyphs, accent.start())
    for word in _RIGHT_TO_LEFT.finditer(written):
        _order_ligatures(layer, glyphs, *word.span())
    for number in _MAY_BE_RAISED.finditer(written):
        _mark_raised(layer, glyphs, number.start(), number.end() - 1)
    text = "".join(glyphs).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = _CONTROL.sub(" ", text.replace("\r", "").replace("\ufffe", LINE_END_HYPHEN))
    text = _PRESENTATION_FORM.sub(lambda form: unicodedata.normalize("NFKC", form[0]), text)
    return unicodedata.normalize("NFC", superscripts.resolve(text)).rstrip(), not unknown


def _find_unknown(layer: pypdfium2.PdfTextPage, glyphs: list[str]) -> list[int]:
    """Find the glyphs whose meaning the font does not give. PDFium returns their numbers as characters."""
    handle = layer.raw
    private = [one.start() for one in _PRIVATE.finditer("".join(glyphs))]
    private = private if len(private) > len(glyphs) / 4 else []  # A few are bullets and icons.
    unmapped = [at for at in range(len(glyphs)) if raw.FPDFText_HasUnicodeMapError(handle, at) == 1]
    # Old TeX fonts have no map, but number their glyphs as ASCII does.
    text = "".join(glyphs[at] for at in unmapped).replace(" ", "")
    letters, vowels, digits = (len(re.findall(one, text)) for one in ("[a-z]", "[aeiouy]", "[0-9]"))
    is_ascii = letters + digits > 0.55 * len(text) and (letters < 20 or 0.25 < vowels / letters < 0.6)
    return private if is_ascii or not text else private + unmapped


def _attach_accent(layer: pypdfium2.PdfTextPage, glyphs: list[str], at: int) -> None:
    """TeX draws an accent as a glyph of its own, over or under its letter."""
    left, bottom, right, top = layer.get_charbox(at)
    for other in (at + 1, at - 1, at + 2, at - 2):
        if not (0 <= other < len(glyphs) and glyphs[other][:1].isalpha()) or glyphs[other] in _ACCENTS:
            continue
        start, low, end, high = layer.get_charbox(other, loose=True)
        if start < (left + right) / 2 < end and bottom - (high - low) < high and top + (high - low) > low:
            glyphs[other] = glyphs[other].replace("ı", "i") + _ACCENTS[glyphs[at]]
            glyphs[at] = ""
            if abs(other - at) == 2 and glyphs[(at + other) // 2] == " ":
                glyphs[(at + other) // 2] = ""
            return


def _order_ligatures(layer: pypdfium2.PdfTextPage, glyphs: list[str], start: int, end: int) -> None:
    """PDFium reverses a right-to-left word letter by letter, even among the letters of one glyph."""
    for _, group in groupby(range(start, end), layer.get_charbox):
        places = list(group)
        letters = glyphs[places[0] : places[-1] + 1]
        # Lam and alef, or a letter and its mark, are in order if PDFium itself took the glyph apart.
        is_ordered = (letters[0] == "ل" and letters[-1] in "اأإآ") or unicodedata.combining(letters[-1])
        if not is_ordered:
            glyphs[places[0] : places[-1] + 1] = letters[::-1]


def _mark_raised(layer: pypdfium2.PdfTextPage, glyphs: list[str], start: int, digit: int) -> None:
    (x, baseline), (next_x, y) = _read_origin(layer, start - 1), _read_origin(layer, digit)
    if y <= baseline or next_x <= x:
        return
    _, bottom, _, top = layer.get_charbox(start - 1)
    if not _RAISED_BY * (top - bottom) < y - baseline < 2 * (top - bottom):
        return
    _, low, _, high = layer.get_charbox(start - 1, loose=True)
    _, raised_low, _, raised_high = layer.get_charbox(digit, loose=True)
    if raised_high - raised_low > high - low or raw.FPDFText_GetCharAngle(layer, digit) > 0.01:
        return
    end = digit
    while (
        end + 1 < len(glyphs) and glyphs[end + 1].isalnum() and abs(_read_origin(layer, end + 1)[1] - y) < 0.1
    ):
        end += 1
    glyphs[start] = superscripts.RAISED + glyphs[start]
    glyphs[end] += superscripts.END
    # PDFium may take the step back down for a new line.
    is_broken = glyphs[end + 1 : end + 3] == ["\r", "\n"] and end + 3 < len(glyphs)
    if is_broken and abs(_read_origin(layer, end + 3)[1] - baseline) < 0.1:
        glyphs[end + 1 : end + 3] = ["", "" if glyphs[end + 3] in " .,;:)" else " "]


def _read_origin(layer: pypdfium2.PdfTextPage, at: int) -> tuple[float, float]:
    x, y = ctypes.c_double(), ctypes.c_double()
    raw.FPDFText_GetCharOrigin(layer, at, x, y)
    return x.value, y.value
