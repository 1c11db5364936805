"""Edits another program's JSON or TOML settings file, and keeps its comments and formatting."""

import codecs
import json
import os
import re
import stat
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import tomlkit

from perdure._base.platform import atomic_write


class SettingsFile:
    """A file's content when it was read. A symlink is followed, so that it still points to its target."""

    def __init__(self, path: Path) -> None:
        self._path = Path(os.path.realpath(path))
        self._bytes = self._read()
        self.existed = self._bytes is not None
        self._encoding = "utf-8-sig" if (self._bytes or b"").startswith(codecs.BOM_UTF8) else "utf-8"
        self.text = (self._bytes or b"").decode(self._encoding)

    def check_writable(self) -> None:
        """A rename would replace even a read-only file, which its owner protected on purpose."""
        if self.existed and not os.access(self._path, os.W_OK):
            raise PermissionError("it is read-only")

    def replace(self, text: str) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(str(self._path)) as file:
            file.write(text.encode(self._encoding))
            if self.existed:
                status = self._path.stat()
                os.fchmod(file.fileno(), stat.S_IMODE(status.st_mode))
                if os.geteuid() == 0:
                    os.fchown(file.fileno(), status.st_uid, status.st_gid)
            file.flush()
            os.fsync(file.fileno())  # Do the slow step first, so that the rename closely follows the check.
            if self._read() != self._bytes:
                raise OSError("another program changed it just now")

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)

    def _read(self) -> bytes | None:
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            return None


JsonPath = Sequence[str | int]
"""The keys and list positions that lead to a value."""

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_COMMENT = r"//[^\r\n]*+|/\*[\s\S]*?(?:\*/|\Z)"
_TOKEN = re.compile(rf'{_STRING}|[{{}}\[\],:]|[^\s{{}}\[\],:"]++')
_COMMENTS_ON_THE_LINE = re.compile(r"(?:[ \t]*+(?://[^\r\n]*+|/\*.*?\*/))*+")


@dataclass(slots=True)
class _Node:
    lead: int
    """The offset of its key or, in a list, of its value."""
    start: int
    end: int = 0
    key: str | int = 0
    comma: int | None = None
    children: list["_Node"] = field(default_factory=list)


class JsonText:
    """A JSON document. Each edit updates `text`. Raises ValueError if the text does not parse."""

    def __init__(self, text: str, *, comments: bool) -> None:
        self._comments = comments
        self._newline = "\r\n" if "\r\n" in text else "\n"
        if not self._plain(text).strip():
            text += f"{self._newline if text.strip() else ''}{{}}{self._newline}"
        indented = re.search(r'^([ \t]+)"', self._plain(text), re.MULTILINE)
        self._indent = indented[1] if indented else "  "
        self._load(text)

    def get(self, path: JsonPath) -> Any:
        """Return the value at a path, or None."""
        value = self._value
        for key in path:
            if value is None:
                break
            value = value[key] if isinstance(key, int) else value.get(key)
        return value

    def set(self, path: JsonPath, value: object) -> None:
        """Replace or add a value, creating its parents. An index just past the end of a list appends."""
        *above, key = path
        if self.get(above) is None:
            self.set(above, [value] if isinstance(key, int) else {key: value})
            return
        parent = self._node(above)
        if node := _find_child(parent, key):
            if self.get(path) != value:
                spread = "\n" in self.text[parent.start : parent.end]
                written = self._serialize(value, self._margin(node.lead) if spread else None)
                self._load(self.text[: node.start] + written + self.text[node.end :])
        else:
            self._append(parent, "" if isinstance(key, int) else f"{json.dumps(key)}: ", value)

    def delete(self, path: JsonPath) -> None:
        """Delete a value. This exactly reverses adding it."""
        parent, node, text = self._node(path[:-1]), self._node(path), self.text
        before = text[: node.lead].rstrip()
        after = text[node.end :]
        if node.comma is not None:
            after = text[node.end : node.comma] + text[node.comma + 1 :]
        elif len(parent.children) > 1 and (comma := parent.children[-2].comma) is not None:
            before = before[:comma] + before[comma + 1 :]
        if len(before) == parent.start + 1 and after.lstrip().startswith(("}", "]")):
            after = after.lstrip()
        elif (
            "//" in before.rpartition("\n")[2]
            and "\n" in text[len(before) : node.lead]
            and not after.startswith(("\r", "\n"))
        ):
            before += self._newline + self._margin(node.lead)  # Or the rest would join the comment above.
        self._load(before + after)

    def _append(self, parent: _Node, label: str, value: object) -> None:
        text, newline = self.text, self._newline
        if not parent.children:
            outer = self._margin(parent.start)
            inside = text[parent.start + 1 : parent.end - 1]
            member = newline + outer + self._indent + label + self._serialize(value, outer + self._indent)
            closing = inside[len(inside.rstrip()) :] if "\n" in inside else newline + outer
            self._load(text[: parent.start + 1] + inside.rstrip() + member + closing + text[parent.end - 1 :])
            return
        last = parent.children[-1]
        end = last.end if last.comma is None else last.comma + 1
        remarks = comments[0] if (comments := _COMMENTS_ON_THE_LINE.match(text, end)) else ""
        if "\n" in text[parent.start : last.lead] or "//" in remarks:
            margin = self._margin(last.lead)
            member = remarks + newline + margin + label + self._serialize(value, margin)
        else:
            member = f"{remarks} {label}{self._serialize(value, None)}"
        member = f",{member}" if last.comma is None else f"{member},"
        self._load(text[:end] + member + text[end + len(remarks) :])

    def _serialize(self, value: object, margin: str | None) -> str:
        """Serialize on one line or, with `margin`, on several lines that start with it."""
        written = json.dumps(value, indent=None if margin is None else self._indent, ensure_ascii=False)
        return written.replace("\n", f"{self._newline}{margin}")

    def _margin(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _node(self, path: JsonPath) -> _Node:
        node = self._root
        for key in path:
            if not (child := _find_child(node, key)):
                raise KeyError(key)
            node = child
        return node

    def _plain(self, text: str) -> str:
        """The text with spaces in place of its comments, so that positions agree."""
        return _blank_out(_COMMENT, text) if self._comments else text

    def _load(self, text: str) -> None:
        plain = self._plain(text)
        self._value = json.loads(_blank_out(r",(?=\s*+[\]}])", plain) if self._comments else plain)
        self.text, self._root = text, _build_tree(plain)


def _blank_out(pattern: str, text: str) -> str:
    return re.sub(rf"({_STRING})|{pattern}", lambda found: found[1] or re.sub(r"\S", " ", found[0]), text)


def _find_child(parent: _Node, key: str | int) -> _Node | None:
    """If a key is repeated, parsers keep the last one."""
    return next((child for child in reversed(parent.children) if child.key == key), None)


def _build_tree(plain: str) -> _Node:
    """Find the offsets of each value in a valid document."""
    top = _Node(0, 0)
    parents, name = [top], None
    for token in _TOKEN.finditer(plain):
        parent = parents[-1]
        if token[0] in ("}", "]"):
            parents.pop().end = token.end()
        elif token[0] == ",":
            if not parent.children:
                raise json.JSONDecodeError("Expecting value", plain, token.start())
            parent.children[-1].comma = token.start()
        elif token[0] == ":":
            continue
        elif name is None and parent is not top and plain[parent.start] == "{":
            name = token
        else:
            key = json.loads(name[0]) if name else len(parent.children)
            parent.children.append(_Node((name or token).start(), token.start(), token.end(), key))
            name = None
            if token[0] in ("{", "["):
                parents.append(parent.children[-1])
    return top.children[0]


def read_toml_servers(text: str, key: str) -> dict[str, Any]:
    servers = tomllib.loads(text).get(key, {})
    if not isinstance(servers, dict):
        raise ValueError(f"`{key}` is not a table")
    return servers


def edit_toml_server(text: str, key: str, name: str, entry: dict[str, Any] | None) -> str:
    """Make `entry` the table `[key.name]`, or with None take that table out."""
    others = dict(read_toml_servers(text, key))
    if others.pop(name, None) == entry:
        return text
    wanted = _parse_toml(text, key) | {key: others | ({name: entry} if entry else {})}
    is_crlf = "\r\n" in text and text.count("\r\n") == text.count("\n")
    with suppress(ValueError):
        edited = _edit_document(text.replace("\r\n", "\n") if is_crlf else text, key, name, entry)
        if _parse_toml(edited, key) == wanted:
            return edited.replace("\n", "\r\n") if is_crlf else edited
    raise ValueError(f"`{key}` is laid out in a way that cannot be edited safely")


def _parse_toml(text: str, key: str) -> dict[str, Any]:
    return {key: {}} | tomllib.loads(text)


def _edit_document(text: str, key: str, name: str, entry: dict[str, Any] | None) -> str:
    document: Any = tomlkit.parse(text)
    if key not in document:
        document[key] = tomlkit.table(is_super_table=True)
    servers = document[key]
    if entry is None:
        del servers[name]
        return _restore_comments(text, tomlkit.dumps(document))
    if name not in servers:
        servers[name] = entry
    else:
        servers[name].update({field: new for field, new in entry.items() if servers[name].get(field) != new})
    return tomlkit.dumps(document)


def _restore_comments(before: str, after: str) -> str:
    """tomlkit deletes the comments that follow a table, although they usually describe the next one."""
    old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    start = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))))
    deleted = old[start : start + len(old) - len(new)]
    comments = [*takewhile(lambda line: line.strip()[:1] in ("", "#"), reversed(deleted))][::-1]
    head, tail = "".join(new[:start]), "".join(comments + new[start:])
    # The blank line above the last table was added together with that table.
    return head[:-1] if not tail and head.endswith("\n\n") else head + tail
