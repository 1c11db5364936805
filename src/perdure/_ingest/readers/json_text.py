"""Reads JSON as text, with the letters that its writer escaped."""

import re

from perdure._base.decoding import decode
from perdure._ingest.readers.document import Document

_ESCAPES = re.compile(r"\\\\|(?:\\u(?!00[0-9])[0-9a-fA-F]{4})+")


def read(path: str, data: bytes) -> Document:
    text, warnings = decode(data)
    return Document(_ESCAPES.sub(_unescape, text), warnings=warnings)


def _unescape(match: re.Match[str]) -> str:
    if match[0] == "\\\\":
        return match[0]
    return bytes.fromhex(match[0].replace("\\u", "")).decode("utf-16-be", "replace")
