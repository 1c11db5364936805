"""The sections of code: its definitions, as tree-sitter finds them."""

import importlib
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from tree_sitter import Language, Node, Parser

from perdure._base import limits
from perdure._sources import spans

# Node types, from all the grammars at once: where two share a name they agree on what it means.
_TYPES = frozenset(
    """class_definition class_declaration abstract_class_declaration interface_declaration enum_declaration
    record_declaration struct_declaration annotation_type_declaration internal_module class module
    struct_item enum_item union_item trait_item impl_item mod_item
    class_specifier struct_specifier union_specifier enum_specifier""".split()  # noqa: SIM905
)
_ROUTINES = frozenset(
    """function_definition function_declaration generator_function_declaration function_signature
    method_definition method_declaration method_signature abstract_method_signature constructor_declaration
    destructor_declaration property_declaration delegate_declaration method singleton_method
    function_item function_signature_item macro_definition preproc_function_def function_declarator
    type_alias_declaration type_definition type_spec type_alias type_item""".split()  # noqa: SIM905
)
# JavaScript names many functions by assigning them. The value is the field that holds the name.
_BINDINGS = {
    "variable_declarator": "name",
    "public_field_definition": "name",
    "field_definition": "property",
    "pair": "key",
    "assignment_expression": "left",
}
_FUNCTION_VALUES = frozenset({"arrow_function", "function_expression", "generator_function", "class"})
_PREAMBLES = frozenset(
    {"comment", "line_comment", "block_comment", "decorator", "attribute_item", "template_parameter_list"}
)

_TINY = 70 * spans.TOKEN
_SCRAP = 8 * spans.TOKEN  # Closing braces, `end`, `#endif`.
_DEPTH = 24
_LINE_BYTES = 400
_NAME_BYTES = 200
# A syntax tree takes some fifty times the memory of its text, and people do not write files this long.
_PARSED_BYTES = 1 * limits.MB


class _Part(NamedTuple):
    """A definition, or what lies between two, which goes by the name of the definition around it."""

    start: int
    end: int
    names: list[str]
    is_between: bool = False


def sections(data: bytes, language: str) -> list[spans.Section]:
    """A section for each definition that fits a passage, and for each run of tiny ones."""
    if len(data) > _PARSED_BYTES:
        return []
    root = Parser(_grammar(language)).parse(data).root_node
    groups: list[_Part] = []
    is_open = False
    for part in _parts(data, root, 0, len(data), "", 0):
        weight = spans.weight(data[part.start : part.end].strip())
        if groups and part.is_between and weight <= _SCRAP:
            groups[-1] = groups[-1]._replace(end=part.end)
        elif is_open and weight <= _TINY and _fits(data, joined := _join(groups[-1], part)):
            groups[-1] = joined
        elif weight:
            groups.append(part)
            is_open = weight <= _TINY
    return [(group.start, spans.shorten(", ".join(group.names)).rstrip(",")) for group in groups]


@cache
def _grammar(language: str) -> Language:
    if language in ("typescript", "tsx"):
        return Language(getattr(importlib.import_module("tree_sitter_typescript"), f"language_{language}")())
    return Language(importlib.import_module(f"tree_sitter_{language}").language())


def _join(first: _Part, second: _Part) -> _Part:
    names = first.names if second.is_between else list(dict.fromkeys(first.names + second.names))
    return _Part(first.start, second.end, names)


def _fits(data: bytes, part: _Part) -> bool:
    heading = spans.weight(spans.encode(", ".join(part.names)))
    return heading <= spans.HEADING and heading + spans.weight(data[part.start : part.end]) <= spans.WINDOW


def _parts(data: bytes, parent: Node, start: int, end: int, owner: str, depth: int) -> Iterator[_Part]:
    """Divide data[start:end] among the definitions under `parent` and the stretches between them."""
    around = [owner] if owner else []
    at = start
    for node, name, opening, node_depth in _definitions(data, parent, depth):
        opening = min(max(opening, at), end)
        closing = min(max(_line_end(data, node.end_byte), opening), end)
        yield _Part(at, opening, around, is_between=at > start)
        name = spans.shorten(f"{owner}.{name}" if owner else name)
        whole = _Part(opening, closing, [name])
        if node.type in _TYPES:
            members = (f"{name}.{member}" for _, member, _, _ in _definitions(data, node, node_depth))
            whole.names.extend(dict.fromkeys(members))
        if _fits(data, whole):
            yield whole
        else:
            yield from _parts(data, node, opening, closing, name, node_depth)
        at = closing
    yield _Part(at, end, around, is_between=at > start)


def _definitions(data: bytes, parent: Node, depth: int) -> Iterator[tuple[Node, str, int, int]]:
    """The outermost definitions under `parent`: node, name, where its comments begin, and depth."""
    preamble_start = preamble_end = -_LINE_BYTES
    stack = [(parent, depth)]
    while stack:
        node, depth = stack.pop()
        is_preamble = node.type in _PREAMBLES
        name = "" if is_preamble or node is parent else _name(data, node)
        if not (is_preamble or name):
            if depth < _DEPTH:
                stack.extend((child, depth + 1) for child in reversed(node.named_children))
            continue
        start = _line_start(data, node.start_byte)
        stands_alone = data[start : node.start_byte].strip() in (b"", b"template")
        if start <= preamble_end + 1:
            start = preamble_start
        if name:
            yield node, name, start, depth
            preamble_end = -_LINE_BYTES
        elif stands_alone:
            preamble_start, preamble_end = start, _line_end(data, node.end_byte) - 1


def _name(data: bytes, node: Node) -> str:
    """What the node defines, or "" if it is no definition."""
    kind = node.type
    field = node.child_by_field_name
    if kind in _BINDINGS:
        value = field("value") or field("right")
        return _text(data, field(_BINDINGS[kind])) if value and value.type in _FUNCTION_VALUES else ""
    if kind not in _ROUTINES and (
        kind not in _TYPES or (kind not in ("class", "module") and not field("body"))
    ):
        return ""
    if receiver := field("receiver"):  # Go: (c *Cache[K])
        owner = _text(data, receiver).strip("()").partition("[")[0].replace("*", " ").rpartition(" ")[2]
        return f"{owner}.{_text(data, field('name'))}"
    if kind == "impl_item":
        return _text(data, field("type")).partition("<")[0]
    if not (named := field("declarator")):
        return _text(data, field("name"))
    # C wraps a name in its pointers and parameters.
    while named.type.endswith("declarator") and named.named_child_count:
        named = named.child_by_field_name("declarator") or named.named_children[-1]
    return _text(data, named).replace("::", ".")


def _text(data: bytes, node: Node | None) -> str:
    if node is None:
        return ""
    written = data[node.start_byte : min(node.end_byte, node.start_byte + _NAME_BYTES)]
    return " ".join(written.decode(errors="ignore").split()).strip("'\"")


def _line_start(data: bytes, at: int) -> int:
    """Where the line begins. On a very long line a definition has only its own bytes."""
    newline = data.rfind(b"\n", max(0, at - _LINE_BYTES), at)
    return newline + 1 if newline >= 0 or at <= _LINE_BYTES else at


def _line_end(data: bytes, at: int) -> int:
    return data.find(b"\n", max(0, at - 1), at + _LINE_BYTES) + 1 or at
