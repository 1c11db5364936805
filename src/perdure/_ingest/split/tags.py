"""Reads the definitions, imports and uses out of a syntax tree, with the grammar's tag query."""

import importlib
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tree_sitter import Node, Query, QueryCursor

from perdure._base.outlines import UNKNOWN_QUALIFIER, Outline, Tag
from perdure._ingest.split import code
from perdure._ingest.split.queries import QUERIES, TAG_PACKAGES

# Finding the comments above each definition takes quadratic time, and they are not needed.
_DOCUMENTATION = re.compile(r"\(comment\)\* @doc\s*\.|\(#[\w-]+! @doc .*\)$", re.M)
_QUALIFIER = re.compile(rb"(?<!\w)(\w*+)(?:\(\)(?<=super\(\)))?[?!&]?(?:(?<!\.)\.|::|->|\\)\Z")
_LUA_QUALIFIER = re.compile(rb"(?<!\w)(\w*+)(?:(?<!\.)\.|:)\Z")
_QUALIFIER_BYTES = 80
_SEPARATOR_ENDS = frozenset(b".:>\\")
_SEPARATOR = re.compile(r"::|[.:\\]")
_TYPE_ARGUMENTS = re.compile(r"(?<=\w)[<\[].*", re.S)
_ALIAS = re.compile(r"(\w+) as (\w+)")
_NAME_BYTES, _IMPORT_BYTES, _OWNER_CHARACTERS = 200, 4000, 400
_MAX_DEPTH = 1000  # A query takes quadratic time in the depth of a tree.
_ROUTINES = ("function", "method", "constructor")
_VALUES = ("constant", "variable", "property", "field")
_TYPES = ("class", "interface", "enum", "object", "type", "extension")
# In these a variable does not hide a method.
_SEPARATE_NAMESPACES = ("java", "kotlin", "ruby")

_Span = tuple[int, int]


class Found(NamedTuple):
    outline: Outline
    headings: dict[Node, str]
    """The names of the definitions that deserve a heading, by their node."""


class _Match(NamedTuple):
    node: Node
    kind: str
    name: Node
    owner: Node | None


@cache
def _load_query(language: str) -> Query:
    """The definitions of the grammar's query, then ours. Its references are too few, so they are left out."""
    own = ""
    for package in TAG_PACKAGES.get(language, (language,)):
        module = importlib.import_module(f"tree_sitter_{package.replace('-', '_')}")
        # One grammar installs its queries beside its module, under the name of its distribution.
        folder = Path(module.__path__[0])
        paths = [one / "queries/tags.scm" for one in (folder, folder.with_name(f"tree_sitter_{package}"))]
        own += next(filter(Path.exists, paths), paths[0]).read_text(encoding="utf-8")
    tags = _DOCUMENTATION.sub("", own).replace("@ignore", "@_keyword").encode()
    query = Query(code.load_grammar(language), tags.decode() + QUERIES[language])
    for pattern in range(query.pattern_count):
        start, end = query.start_byte_for_pattern(pattern), query.end_byte_for_pattern(pattern)
        # Swift's query gives each member the span of its whole class.
        is_too_wide = b"(class_body" in tags[start:end] or b"(protocol_body" in tags[start:end]
        if start < len(tags) and (is_too_wide or b"@definition" not in tags[start:end]):
            query.disable_pattern(pattern)
    return query


def read(data: bytes, root: Node, language: str) -> Found | None:
    """Return None if the query takes too long, as it does on thousands of unclosed brackets."""
    nodes: defaultdict[str, list[Node]] = defaultdict(list)
    matches: dict[int, _Match] = {}  # By the end of the name. A later pattern is the more exact one.
    ranks: dict[int, tuple[bool, int]] = {}
    cursor = QueryCursor(_load_query(language))
    cursor.set_max_start_depth(_MAX_DEPTH)
    is_late = code.start_timer(data)
    results = cursor.matches(root, progress_callback=lambda _at: is_late())
    if is_late():
        return None
    for pattern, captures in results:
        if "name" not in captures:
            for capture, found in captures.items():
                nodes[capture] += found
            continue
        label = next(one for one in captures if one.startswith("definition."))
        kind, name = label.partition(".")[2], captures["name"][0]
        if (rank := (kind not in _VALUES, pattern)) > ranks.get(name.end_byte, (False, -1)):
            owner = captures["owner"][0] if "owner" in captures else None
            ranks[name.end_byte] = rank
            matches[name.end_byte] = _Match(_widen(captures[label][0]), kind, name, owner)
    imports = sorted((one for one in nodes["import"] if one.is_named), key=lambda one: one.start_byte)
    imported = _Spans(imports)
    defined = list(_nest(data, [one for one in matches.values() if not imported.find(one.name.start_byte)]))
    names = {match.name.end_byte for match, tag in defined if tag.kind != "extension"}
    statements = [(one.start_point[0] + 1, _get_text(data, one, _IMPORT_BYTES)) for one in imports]
    uses = _collect_uses(data, nodes, names, imported, language)
    for name, alias in (pair for _, text in statements for pair in _ALIAS.findall(text)):
        if name != alias and (lines := uses.get(alias, {}).get("")):
            bare = uses.setdefault(name, {})
            bare[""] = sorted({*bare.get("", ()), *lines})
    for node in nodes["use"]:
        if imports and node.start_byte < imports[-1].end_byte and imported.find(node.start_byte):
            uses.setdefault(_get_text(data, node).rpartition(".")[2], {})
    headings = {match.node: _get_name(data, match.name) for match, tag in defined if tag.kind not in _VALUES}
    return Found(Outline(language, [tag for _, tag in defined], statements, uses), headings)


def _widen(node: Node) -> Node:
    """C's query marks only the declarator of a function. Return the whole function."""
    if node.type == "function_declarator":
        while node.type.endswith("declarator") and (parent := node.parent):
            node = parent
    return node


def _nest(data: bytes, matches: list[_Match]) -> Iterator[tuple[_Match, Tag]]:
    """Give each definition its owner, and leave out the variables of functions."""
    around: list[tuple[int, Tag]] = []
    for match in sorted(matches, key=lambda one: (one.node.start_byte, -one.node.end_byte)):
        node, kind = match.node, match.kind
        while around and around[-1][0] <= node.start_byte:
            around.pop()
        outer = around[-1][1] if around else None
        if kind in _VALUES and outer and outer.kind in _ROUTINES:
            continue
        if node.type.endswith("_specifier") and not node.child_by_field_name("body"):
            continue  # `enum colour c;` defines nothing.
        *prefix, name = _get_name(data, match.name).split(".")
        owners = [outer.full_name] if outer else []
        owners += [_get_name(data, match.owner)] if match.owner else prefix
        if kind == "function" and outer and outer.kind in _TYPES:
            kind = "method"
        last_row, last_column = node.end_point
        first = node.start_point[0] + 1
        owner = ".".join(owners)[-_OWNER_CHARACTERS:]
        tag = Tag(
            name, kind, owner, first, max(first, last_row + bool(last_column)), match.name.start_point[0] + 1
        )
        if name:
            yield match, tag
            if kind not in _VALUES:
                around.append((node.end_byte, tag))


class _Spans:
    """Finds the innermost of some nodes around a position."""

    def __init__(self, nodes: list[Node]) -> None:
        self._starts: list[int] = []
        self._innermost: list[_Span | None] = []
        around: list[_Span] = []
        ordered = sorted((one.byte_range for one in nodes), key=lambda span: (span[0], -span[1]))
        for span in [*ordered, None]:
            while around and (span is None or around[-1][1] <= span[0]):
                self._starts.append(around.pop()[1])
                self._innermost.append(around[-1] if around else None)
            if span:
                around.append(span)
                self._starts.append(span[0])
                self._innermost.append(span)

    def find(self, at: int) -> _Span | None:
        place = bisect_right(self._starts, at)
        return self._innermost[place - 1] if place else None


def _map_variables(
    data: bytes, nodes: dict[str, list[Node]], defined: set[int], language: str
) -> dict[bytes, list[int]]:
    """For each variable's name, the positions at which it starts and stops to hide other names."""
    scopes, spans = _Spans(nodes["scope"]), defaultdict(set)
    for node in nodes["local"]:
        start, end = node.byte_range
        if end not in defined and (scope := scopes.find(start)):
            spans[data[start:end]].add(scope if language == "python" else (start, scope[1]))
    edges: dict[bytes, list[int]] = {}
    for name, found in spans.items():
        merged = edges[name] = []
        for start, end in sorted(found):
            if merged and start <= merged[-1]:
                merged[-1] = max(merged[-1], end)
            else:
                merged += (start, end)
    return edges


def _collect_uses(
    data: bytes, nodes: dict[str, list[Node]], defined: set[int], imported: _Spans, language: str
) -> dict[str, dict[str, list[int]]]:
    variables = _map_variables(data, nodes, defined, language)
    skipped = defined.union(one.end_byte for one in nodes["local"] + nodes["ignore"])
    find_qualifier = (_LUA_QUALIFIER if language == "lua" else _QUALIFIER).search
    lines: defaultdict[tuple[bytes, bytes], set[int]] = defaultdict(set)
    for capture, default in (("use", b""), ("member", UNKNOWN_QUALIFIER.encode())):
        for node in nodes[capture]:
            start, end = node.byte_range
            if end in skipped or not 0 < end - start <= _NAME_BYTES:
                continue
            name, qualifier = data[start:end], default
            if data[start - 1] in _SEPARATOR_ENDS and (
                found := find_qualifier(data, _find_chunk_start(data, start), start)
            ):
                qualifier = found[1] or UNKNOWN_QUALIFIER.encode()
            elif (
                not default
                and bisect_right(variables.get(name, ()), start) % 2
                and not (language in _SEPARATE_NAMESPACES and data[end : end + 1] == b"(")
            ):
                continue
            if not imported.find(start):
                lines[name, qualifier].add(node.start_point[0] + 1)
    uses: dict[str, dict[str, list[int]]] = {}
    for (name, qualifier), numbers in lines.items():
        # Elixir's `App.Repo` is one node.
        *prefix, last = name.decode(errors="ignore").split(".")
        known = uses.setdefault(last, {}).setdefault(prefix[-1] if prefix else qualifier.decode(), [])
        known[:] = sorted(numbers.union(known))
    return uses


def _find_chunk_start(data: bytes, end: int) -> int:
    """Where a search for the qualifier before `end` may start. No qualifier has a space."""
    earliest = max(0, end - _QUALIFIER_BYTES)
    return max(earliest, data.rfind(b" ", earliest, end))


def _get_text(data: bytes, node: Node, most: int = _NAME_BYTES) -> str:
    return data[node.start_byte : min(node.end_byte, node.start_byte + most)].decode(errors="ignore")


def _get_name(data: bytes, node: Node) -> str:
    """The dotted name, without pointers and type arguments."""
    text = _get_text(data, node)
    if text.isidentifier():
        return text
    words = _TYPE_ARGUMENTS.sub("", text).split() or [""]
    return _SEPARATOR.sub(".", words[-1].lstrip("*&") or words[-1])
