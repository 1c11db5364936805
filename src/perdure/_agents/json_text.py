"""Edits to JSON, with or without comments, that leave every other character of the text as it was."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

Place = Sequence[str | int]
"""The keys and list positions that lead to a value."""

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_COMMENT = r"//[^\r\n]*+|/\*[\s\S]*?(?:\*/|\Z)"
_TOKEN = re.compile(rf'{_STRING}|[{{}}\[\],:]|[^\s{{}}\[\],:"]++')
_COMMENTS_ON_THE_LINE = re.compile(r"(?:[ \t]*+(?://[^\r\n]*+|/\*.*?\*/))*+")


@dataclass(slots=True)
class _Node:
    lead: int
    """Where its key begins, or in a list its value."""
    start: int
    end: int = 0
    key: str | int = 0
    comma: int | None = None
    children: list["_Node"] = field(default_factory=list)


class JsonText:
    """A document whose `text` follows each edit. Raises ValueError for one that does not parse."""

    def __init__(self, text: str, *, comments: bool) -> None:
        self._comments = comments
        self._newline = "\r\n" if "\r\n" in text else "\n"
        if not self._plain(text).strip():
            text += f"{self._newline if text.strip() else ''}{{}}{self._newline}"
        indented = re.search(r'^([ \t]+)"', self._plain(text), re.MULTILINE)
        self._indent = indented[1] if indented else "  "
        self._load(text)

    def get(self, place: Place) -> Any:
        """The value at a place, or None."""
        value = self._value
        for key in place:
            if value is None:
                break
            value = value[key] if isinstance(key, int) else value.get(key)
        return value

    def set(self, place: Place, value: object) -> None:
        """Replace or add a value, and the objects above it. The position after a list's last appends."""
        *above, key = place
        if self.get(above) is None:
            self.set(above, [value] if isinstance(key, int) else {key: value})
            return
        parent = self._node(above)
        if node := _child(parent, key):
            if self.get(place) != value:
                spread = "\n" in self.text[parent.start : parent.end]
                written = self._written(value, self._margin(node.lead) if spread else None)
                self._load(self.text[: node.start] + written + self.text[node.end :])
        else:
            self._append(parent, "" if isinstance(key, int) else f"{json.dumps(key)}: ", value)

    def delete(self, place: Place) -> None:
        """Take a value out, undoing exactly what adding it did."""
        parent, node, text = self._node(place[:-1]), self._node(place), self.text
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
            before += self._newline + self._margin(node.lead)  # Or a comment above would swallow the rest.
        self._load(before + after)

    def _append(self, parent: _Node, label: str, value: object) -> None:
        text, newline = self.text, self._newline
        if not parent.children:
            outer = self._margin(parent.start)
            inside = text[parent.start + 1 : parent.end - 1]
            member = newline + outer + self._indent + label + self._written(value, outer + self._indent)
            closing = inside[len(inside.rstrip()) :] if "\n" in inside else newline + outer
            self._load(text[: parent.start + 1] + inside.rstrip() + member + closing + text[parent.end - 1 :])
            return
        last = parent.children[-1]
        end = last.end if last.comma is None else last.comma + 1
        remarks = comments[0] if (comments := _COMMENTS_ON_THE_LINE.match(text, end)) else ""
        if "\n" in text[parent.start : last.lead] or "//" in remarks:
            margin = self._margin(last.lead)
            member = remarks + newline + margin + label + self._written(value, margin)
        else:
            member = f"{remarks} {label}{self._written(value, None)}"
        member = f",{member}" if last.comma is None else f"{member},"
        self._load(text[:end] + member + text[end + len(remarks) :])

    def _written(self, value: object, margin: str | None) -> str:
        """On one line, or over several that begin with `margin`."""
        written = json.dumps(value, indent=None if margin is None else self._indent, ensure_ascii=False)
        return written.replace("\n", f"{self._newline}{margin}")

    def _margin(self, position: int) -> str:
        line = self.text[self.text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _node(self, place: Place) -> _Node:
        node = self._root
        for key in place:
            if not (child := _child(node, key)):
                raise KeyError(key)
            node = child
        return node

    def _plain(self, text: str) -> str:
        """The text with spaces in place of its comments, so that positions agree."""
        return _blanked(_COMMENT, text) if self._comments else text

    def _load(self, text: str) -> None:
        plain = self._plain(text)
        self._value = json.loads(_blanked(r",(?=\s*+[\]}])", plain) if self._comments else plain)
        self.text, self._root = text, _tree(plain)


def _blanked(pattern: str, text: str) -> str:
    return re.sub(rf"({_STRING})|{pattern}", lambda found: found[1] or re.sub(r"\S", " ", found[0]), text)


def _child(parent: _Node, key: str | int) -> _Node | None:
    """Of two equal keys, parsers keep the last."""
    return next((child for child in reversed(parent.children) if child.key == key), None)


def _tree(plain: str) -> _Node:
    """Where each value of a valid document stands."""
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
