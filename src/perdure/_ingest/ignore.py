"""Ignore files, read as git reads them.

A file's patterns become one RE2 set, so a path costs the same under five patterns or five hundred, and no
pattern can backtrack. Like git, it matches bytes: a path, then NUL, then `d` for a folder or `f` for a file.

pathspec lacks `[[:digit:]]`, and raises on lines that git passes over, such as `a\\` and `[z-a]`.
"""

import codecs
import os
import re
import stat

import re2

from perdure._base import limits

_GLOB_PART = re.compile(
    rb"""(?P<folders> (?<![^/]) \*\*++ / )
       | (?P<stars> (?<![^/]) \*\*++ \Z )
       | (?P<star> \*++ )
       | \[ (?P<negated> [!^]?+ ) (?P<members> \]?+ (?: \[:[a-z]++:\] | \\. | [^\]\\] )*+ ) \]
       | (?P<broken> \[ | \\\Z )
       | (?P<one> \? )
       | \\?+ (?P<literal> . )""",
    re.VERBOSE | re.DOTALL,
)
_MEMBER = re.compile(rb"(\[:[a-z]++:\])|\\?+(.)(?:-\\?+(.))?", re.DOTALL)
_WILDCARDS = {"folders": rb"(?:[^/]*/)*", "stars": rb"[^/](?s:.*)", "star": rb"[^/]*", "one": rb"[^/]"}
_CLASSES = b"alnum alpha blank cntrl digit graph lower print punct space upper xdigit".split()
_MEMORY_BYTES = 256 * limits.MB  # A ceiling. An ordinary file takes a few kilobytes.


class Rules:
    """The patterns of one ignore file, which apply below `folder`."""

    def __init__(self, folder: str, content: bytes) -> None:
        options = re2.Options()
        options.encoding = re2.Options.Encoding.LATIN1
        options.max_mem = _MEMORY_BYTES
        options.log_errors = False
        self._prefix_length = len(os.fsencode(os.path.join(folder, "")))
        self._patterns = re2.Set.FullMatchSet(options)
        self._ignoring: list[bool] = []
        for line in content.split(b"\n"):
            if pattern := _pattern(line):
                self._patterns.Add(pattern)
                self._ignoring.append(not line.startswith(b"!"))
        self._patterns.Compile()

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        """Whether the last pattern that matches ignores the path, or None if none matches."""
        relative = os.fsencode(path)[self._prefix_length :]
        matches = self._patterns.Match(relative + (b"\0d" if is_folder else b"\0f"))
        return self._ignoring[max(matches)] if matches else None


def load(folder: str, path: str) -> tuple[Rules, ...]:
    """The rules in the file at `path`: none if it is missing or, as in git, a symbolic link.

    Any other failure is an OSError, since going on would index what the user meant to keep out.
    """
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ()
    if not stat.S_ISREG(status.st_mode):
        return ()
    if status.st_size > limits.TEXT_FILE_BYTES:
        raise OSError(0, "too large for an ignore file", path)
    with open(path, "rb") as file:
        content = file.read()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # What PowerShell's `>` writes.
        content = content.decode("utf-16", "replace").encode()
    try:
        return (Rules(folder, content.removeprefix(codecs.BOM_UTF8)),)
    except re2.error:
        raise OSError(0, "too many patterns", path) from None


def _pattern(line: bytes) -> bytes | None:
    """One line as a regular expression, or None for a line that can match nothing."""
    line = line.removesuffix(b"\r")
    glob = line.rstrip(b" ")
    if glob != line and (len(glob) - len(glob.rstrip(b"\\"))) % 2:
        glob += b" "
    if glob.startswith(b"#"):
        return None
    ending = rb"\x00d" if glob.endswith(b"/") else rb"\x00[df]"
    glob = glob.removeprefix(b"!").removesuffix(b"/")
    if not glob.strip(b"/"):
        return None
    parts = [b"" if b"/" in glob else _WILDCARDS["folders"]]
    for part in _GLOB_PART.finditer(glob.removeprefix(b"/")):
        if part.lastgroup == "literal":
            parts.append(rb"\x%02x" % ord(part["literal"]))
        elif part.lastgroup in _WILDCARDS:
            parts.append(_WILDCARDS[part.lastgroup])
        elif part["members"] and (members := _members(part["members"])):
            parts.append(b"[^/%b]" % members if part["negated"] else b"[%b]" % members)
        else:
            return None
    return b"".join(parts) + ending


def _members(bracketed: bytes) -> bytes | None:
    members = []
    for named, low, high in _MEMBER.findall(bracketed):
        if named and named[2:-2] not in _CLASSES:
            return None
        members.append(named or rb"\x%02x-\x%02x" % (ord(low), ord(max(low, high))))
    return b"".join(members)
