"""Turns the bytes of a saved file into text. This is the only place that detects an encoding."""

import re

from perdure._base.errors import Error

_SAMPLE_CHARACTERS = 64 * 1024
_CONTROL_CHARACTERS = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
# The encodings that people save files in. Rarer ones fit a short text equally well and would win by chance.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le",
              "utf-32-be", "cp1252", "cp1250", "iso8859-2", "cp1254", "cp1257", "cp1251", "koi8-r", "cp866",
              "iso8859-5", "cp1253", "cp1255", "cp1256", "cp874", "cp932", "euc_jis_2004", "gb18030",
              "big5hkscs", "cp949")  # fmt: skip


class Unreadable(Error):
    """A file gives no record, and the message says why. If `temporary`, it may be readable later."""

    def __init__(self, reason: str, temporary: bool = False) -> None:
        super().__init__(reason)
        self.temporary = temporary


def decode(data: bytes) -> tuple[str, list[str]]:
    """Return the text, ready to store, and warnings about the encoding. Raise Unreadable for a binary file.

    The first call in a process takes about 90 ms to load chardet, and later ones under 1 ms for UTF-8.
    That is too slow for a hook, or for a file that every `remember` reads: read those as plain UTF-8.
    """
    text, warnings = decode_as_is(data)
    sample = text[:_SAMPLE_CHARACTERS].rstrip("\0")
    if len(_CONTROL_CHARACTERS.findall(sample)) > 1 + len(sample) // 50:
        raise Unreadable("not a text file")
    return text.replace("\0", " "), warnings


def decode_as_is(data: bytes) -> tuple[str, list[str]]:
    """Like `decode`, but keep zeros and control characters, for a caller that looks for damage."""
    encoding = _detect_encoding(data)
    text = data.decode(encoding, "replace")
    warnings = [] if encoding.startswith(("utf", "ascii")) else [f"not UTF-8; read as {encoding}"]
    if "\ufffd" in text and text != data.decode(encoding, "ignore"):
        warnings = [f"bytes that are not {encoding} were replaced"]
    # If the lines end in newlines, a lone carriage return only redraws a line, and editors do not count it.
    line_end = " " if text.count("\n") > 1 else "\n"
    return text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\n", "\n").replace("\r", line_end), warnings


def _detect_encoding(data: bytes) -> str:
    # chardet rules UTF-8 out for one stray byte, but other encodings rarely form valid UTF-8 by chance.
    valid = data.decode("utf-8", "ignore")
    stray, not_ascii = len(data) - len(valid.encode()), len(valid) - len(valid.encode("ascii", "ignore"))
    if stray and not_ascii > 4 * (stray - 1) and b"\0" not in data:
        return "utf-8"
    if not stray and b"\n" in data and b"\0" not in data:  # A line end in UTF-16 has a zero byte.
        return "utf-8"
    import chardet

    detected = chardet.detect(data, max_bytes=len(data) + 1, compat_names=False, include_encodings=_ENCODINGS)
    # chardet names no encoding for data with control characters, such as a log with terminal colours.
    return detected["encoding"] or "utf-8"
