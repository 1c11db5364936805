"""Finds the words that a text spells indirectly, so that the index can hold them beside the text's own."""

import re

DOUBTFUL_HYPHEN = "\u2010"
"""Stands for a hyphen at the end of a printed line, which may or may not belong to the word."""

_BACKSLASH = r"\\(?:u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|u\{[0-9a-fA-F]{1,5}\}|x[0-9a-fA-F]{2}|[nrtfv](?=\w))"
_ENTITY = r"&#\w{2,7};|&[A-Za-z](?:uml|acute|grave|circ|tilde|cedil|ring|slash|zlig);"
# LaTeX's accents, as in Schr\"odinger and Erd{\H{o}}s. The index ignores accents, so they are only removed.
_ACCENT = r"""\\(?<=[A-Za-z{]\\)(?:["'`^~](?=\{?\\?[A-Za-z])|[Hckruv](?=\{[A-Za-z]\}))"""
_ESCAPE = re.compile(
    rf"{_BACKSLASH}|{_ACCENT}|{_ENTITY}|%[C-Fc-f][0-9A-Fa-f]%[89ABab]|%20\w|{DOUBTFUL_HYPHEN}\w"
)
_BYTES = r"(?:\\x[0-9a-fA-F]{2})+"


def reveal_words(text: str) -> str:
    r"""Return the text, followed by the plain form of each word with an escape, such as `one\ntwo`.

    The written form stays, because `C:\new` has no escape.
    """
    has_mark = "\\" in text or "&" in text or "%" in text or DOUBTFUL_HYPHEN in text
    if not has_mark or not _ESCAPE.search(text):
        return text
    words = text.split()
    escaped = {number for number, word in enumerate(words) if _ESCAPE.search(word)}
    # The next word comes too, so that a phrase can start at a revealed word.
    chosen = sorted(escaped | {number + 1 for number in escaped if "\\" in words[number]} - {len(words)})
    return f"{text}\n{_unescape(' '.join(words[number] for number in chosen))}"


def _unescape(text: str) -> str:
    import html
    from urllib.parse import unquote

    text = re.sub(rf"\{{?{_ACCENT}\{{?(?:\\(?=i))?(\w)\}}{{0,2}}", r"\1", text)
    text = re.sub(_BYTES, _decode_bytes, text)
    text = re.sub(_BACKSLASH, _decode_escape, text).replace(DOUBTFUL_HYPHEN, "")
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unquote(html.unescape(re.sub(r"&#\d{8,}", " ", text))).replace("\0", " ")


def _decode_bytes(match: re.Match[str]) -> str:
    data = bytes.fromhex(match[0].replace("\\x", ""))
    return data.decode("utf-8", "ignore") or data.decode("latin-1")


def _decode_escape(match: re.Match[str]) -> str:
    digits = match[0][2:].strip("{}")
    return chr(int(digits, 16)) if digits else " "
