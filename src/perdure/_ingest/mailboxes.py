"""Recognises mailboxes. Mail programs often give them no suffix."""

import os
import re

from perdure._ingest.formats import FORMATS, detect_language, get_suffix

SEPARATOR = re.compile(rb"(?:\xef\xbb\xbf)?From (?:[^\r\n]*\d:\d\d[^\r\n]*\r*|\S*\s*?)[\r\n][!-9;-~]+:")
"""The line before each message of an mbox file, and the start of the first header."""

_HEADERS = re.compile(rb"(?:[!-9;-~]++:.*+\n(?:[ \t].*+\n)*+)++")
_HEADER_BYTES = 64 * 1024
_GIT_PATCH = b" Mon Sep 17 00:00:00 2001"


def is_mbox(path: str) -> bool:
    if (suffix := get_suffix(path)) in ("mbox", "mbx"):
        return True
    if suffix in FORMATS or detect_language(path) != "text" or is_in_maildir(path):
        return False
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            start = file.read(1000) or b""
    except OSError:
        return False  # Its reader reports the error.
    return bool(SEPARATOR.match(start)) and _GIT_PATCH not in start.partition(b"\n")[0]


def is_message(path: str, data: bytes) -> bool:
    """Whether a file of no known format starts with the headers of a message that was really sent."""
    head = _HEADERS.match(data, 0, _HEADER_BYTES)
    if not head or get_suffix(path) in FORMATS or detect_language(path) != "text":
        return False
    names = {name.lower() for name in re.findall(rb"(?m)^[\w-]+(?=:)", head[0])}
    return b"from" in names and bool(names & {b"mime-version", b"message-id", b"received"})


def is_in_maildir(path: str) -> bool:
    """A message's name starts with its time, or ends with its flags. Its suffix means nothing."""
    folder, name = os.path.split(path)
    if not folder.endswith(("/cur", "/new")):
        return False
    return bool(re.match(r"\d{9,}[._]|.*[:;!]2,[A-Za-z]*$", name)) or is_maildir(os.path.dirname(folder))


def is_maildir(folder: str) -> bool:
    return all(os.path.isdir(os.path.join(folder, name)) for name in ("cur", "new", "tmp"))


def is_trashed(path: str) -> bool:
    return bool(re.search(r"[:;!]2,[A-S]*T[A-Za-z]*$", path))
