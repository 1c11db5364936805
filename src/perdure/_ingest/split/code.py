"""Finds the sections of source code: its definitions, as tree-sitter parses them.

Input that would stall tree-sitter or crash the process is not parsed.
"""

import importlib
import re
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from typing import Literal, NamedTuple

from tree_sitter import Language, Node, Parser

from perdure._base import limits
from perdure._ingest.split import spans

# A tree takes far more memory than its text, and people do not write files this long.
_MAX_PARSED_BYTES = 1 * limits.MB
_CHUNK_BYTES = 4096
# Error recovery takes quadratic time on text that is not code. Real code needs a tenth of this CPU time.
_SECONDS = 0.5
_SECONDS_PER_BYTE = 4e-6

# These scanners store open indents and here-documents in a 1,024-byte buffer, and can overflow it.
_INDENT = re.compile(rb"^[ \t\f]++", re.M)
_MAX_INDENTS = 200
_HEREDOC = re.compile(rb"""<<[-~]?+(?:'[^'\n]*+|"[^"\n]*+|`[^`\n]*+|\w++)""")
_HEREDOC_BYTES_PER_LINE = 200
_NESTED_HEREDOC = re.compile(rb"#\{[^{}\n]*?<<")
_MAX_NESTED_HEREDOCS = 3

# Each `<` may open a list of type arguments. Thousands of open ones take gigabytes in one parser step.
_MAX_OPEN_ANGLES = 400


def parse(data: bytes, language: str) -> Node | None:
    """Return the root of the syntax tree, or None if the text should be split by lines."""
    if (
        len(data) > _MAX_PARSED_BYTES
        or _would_overflow_scanner(data, language)
        or _is_too_ambiguous(data, language)
    ):
        return None
    parser = Parser(load_grammar(language))
    is_late = start_timer(data)
    try:
        tree = parser.parse(
            lambda at, _point: data[at : at + _CHUNK_BYTES],
            progress_callback=lambda _at, _is_broken: is_late(),
        )
    except ValueError:  # The parse was cancelled at the deadline.
        return None
    return tree.root_node


def start_timer(data: bytes) -> Callable[[], bool]:
    """Return a test of whether a pass over this text has used up its CPU time."""
    seconds = _SECONDS + _SECONDS_PER_BYTE * len(data)
    earliest, deadline = time.monotonic() + seconds, time.thread_time() + seconds
    # Reading the CPU time is a system call, so the cheaper clock is asked first.
    return lambda: time.monotonic() > earliest and time.thread_time() > deadline


def _would_overflow_scanner(data: bytes, language: str) -> bool:
    if language in ("python", "scala"):
        return len(set(_INDENT.findall(data))) > _MAX_INDENTS
    if language in ("ruby", "bash"):
        opened = (_HEREDOC.findall(line) for line in data.split(b"\n") if b"<<" in line)
        return (
            any(sum(len(word) + 4 for word in words) > _HEREDOC_BYTES_PER_LINE for words in opened)
            or len(_NESTED_HEREDOC.findall(data)) > _MAX_NESTED_HEREDOCS
        )
    return False


def _is_too_ambiguous(data: bytes, language: str) -> bool:
    if language in ("python", "ruby", "bash", "go", "lua", "elixir", "zig"):
        return False
    statements = (statement for statement in data.split(b";") if len(statement) > _MAX_OPEN_ANGLES)
    return any(statement.count(b"<") - statement.count(b">") > _MAX_OPEN_ANGLES for statement in statements)


@cache
def load_grammar(language: str) -> Language:
    if language in ("typescript", "tsx"):
        return Language(getattr(importlib.import_module("tree_sitter_typescript"), f"language_{language}")())
    module = importlib.import_module(f"tree_sitter_{language}")
    return Language(module.language_php() if language == "php" else module.language())


# Node types of all the grammars together. Where two grammars share a name, it has the same meaning.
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
    function_item function_signature_item macro_definition preproc_function_def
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
_C_DECLARATIONS = ("declaration", "field_declaration")  # These count only if they declare a function.
_PREAMBLES = ("comment", "decorator", "attribute_item", "template_parameter_list")  # Suffixes of node types.

# In these languages the tag query says what a definition is. In the others the node types above do.
_TAGGED = ("php", "kotlin", "swift", "scala", "lua", "elixir", "zig")
# In these too it finds every definition, so code without one need not be walked.
_FULLY_TAGGED = (*_TAGGED, "python", "go")
_TAGGED_TYPES = (
    "protocol_declaration",
    "object_declaration",
    "trait_declaration",
    "object_definition",
    "trait_definition",
    "call",  # An Elixir module.
    "variable_declaration",  # A Zig struct.
)


_TINY = 70 * spans.TOKEN
_FRAGMENT = 8 * spans.TOKEN  # Closing braces, `end`, `#endif`.
_MAX_DEPTH = 24
_LINE_BYTES = 400
_NAME_BYTES = 200


class _Part(NamedTuple):
    """A definition, or the code before or between definitions, which is named after the enclosing one."""

    start: int
    end: int
    names: list[str]
    role: Literal["whole", "opening", "between"] = "whole"


class _Names:
    """The names of the definitions in one tree."""

    def __init__(self, data: bytes, language: str, tagged: dict[Node, str]) -> None:
        self._data, self._language, self._tagged = data, language, tagged
        self._starts = sorted(node.start_byte for node in tagged)

    def get(self, node: Node) -> str:
        return self._tagged.get(node, "") if self._language in _TAGGED else _get_name(self._data, node)

    def may_lie_in(self, node: Node) -> bool:
        if self._language not in _FULLY_TAGGED:
            return True
        return bisect_left(self._starts, node.start_byte) < bisect_left(self._starts, node.end_byte)


def find_sections(data: bytes, root: Node, language: str, tagged: dict[Node, str]) -> list[spans.Section]:
    """Return a section for each definition that fits a passage, and for each run of tiny definitions.

    `tagged` has the names that the tag query found, by their node.
    """
    names = _Names(data, language, tagged)
    groups: list[_Part] = []
    is_open = False
    for part in _split_parts(data, names, root, 0, len(data), "", 0):
        weight = spans.weigh(data[part.start : part.end].strip())
        is_tiny = weight <= _TINY
        if groups and part.role == "between" and weight <= _FRAGMENT:
            groups[-1] = groups[-1]._replace(end=part.end)
        elif (
            is_open
            and is_tiny
            and part.role != "opening"
            and _is_within_window(data, joined := _join(groups[-1], part))
        ):
            groups[-1] = joined
        elif weight:
            groups.append(part)
            is_open = is_tiny
        else:
            is_open = False
    return [(group.start, spans.shorten(", ".join(group.names)).rstrip(",")) for group in groups]


def _join(first: _Part, second: _Part) -> _Part:
    names = first.names if second.role == "between" else list(dict.fromkeys(first.names + second.names))
    return _Part(first.start, second.end, names)


def _is_within_window(data: bytes, part: _Part) -> bool:
    heading = spans.weigh(spans.encode(", ".join(part.names)))
    return heading <= spans.HEADING and heading + spans.weigh(data[part.start : part.end]) <= spans.WINDOW


def _split_parts(
    data: bytes, names: _Names, parent: Node, start: int, end: int, owner: str, depth: int
) -> Iterator[_Part]:
    """Divide data[start:end] into the definitions under `parent` and the code between them."""
    around = [owner] if owner else []
    at = start
    for node, name, opening, node_depth in _find_definitions(data, names, parent, depth):
        opening = min(max(opening, at), end)
        closing = min(max(_find_line_end(data, node.end_byte), opening), end)
        yield _Part(at, opening, around, "between" if at > start else "opening")
        name = spans.shorten(f"{owner}.{name}" if owner else name)
        whole = _Part(opening, closing, [name])
        if node.type in _TYPES or node.type in _TAGGED_TYPES:
            members = (
                f"{name}.{member}" for _, member, _, _ in _find_definitions(data, names, node, node_depth)
            )
            whole.names.extend(dict.fromkeys(members))
        if _is_within_window(data, whole):
            yield whole
        else:
            yield from _split_parts(data, names, node, opening, closing, name, node_depth)
        at = closing
    yield _Part(at, end, around, "between" if at > start else "opening")


def _find_definitions(
    data: bytes, names: _Names, parent: Node, depth: int
) -> Iterator[tuple[Node, str, int, int]]:
    """Yield the outermost definitions under `parent`: node, name, start of its comments, and depth."""
    preamble_start = preamble_end = -_LINE_BYTES
    stack = [(parent, depth)]
    while stack:
        node, depth = stack.pop()
        is_preamble = node.type.endswith(_PREAMBLES) or _is_elixir_attribute(data, node)
        name = "" if is_preamble or node is parent else names.get(node)
        if not (is_preamble or name):
            if depth < _MAX_DEPTH and names.may_lie_in(node):
                stack.extend((child, depth + 1) for child in reversed(node.named_children))
            continue
        start = _find_line_start(data, node.start_byte)
        is_on_own_line = data[start : node.start_byte].strip() in (b"", b"template")
        if start <= preamble_end + 1:
            start = preamble_start
        if name:
            yield node, name, start, depth
            preamble_end = -_LINE_BYTES
        elif is_on_own_line:
            preamble_start, preamble_end = start, _find_line_end(data, node.end_byte) - 1


def _is_elixir_attribute(data: bytes, node: Node) -> bool:
    return node.type == "unary_operator" and data.startswith((b"@doc", b"@spec", b"@impl"), node.start_byte)


def _get_name(data: bytes, node: Node) -> str:
    """Return the name that the node defines, or "" if it is not a definition."""
    kind = node.type
    field = node.child_by_field_name
    if kind in _BINDINGS:
        value = field("value") or field("right")
        return _get_text(data, field(_BINDINGS[kind])) if value and value.type in _FUNCTION_VALUES else ""
    if kind in _C_DECLARATIONS:
        layers = _list_declarators(node)
        return (
            _get_c_name(data, layers) if len(layers) > 1 and layers[-2].type == "function_declarator" else ""
        )
    # `struct point p;` defines nothing. Only Ruby's classes and modules may have no body.
    if not (kind in _ROUTINES or kind in ("class", "module") or (kind in _TYPES and field("body"))):
        return ""
    if receiver := field("receiver"):  # Go: (c *Cache[K])
        owner = _get_text(data, receiver).strip("()").partition("[")[0].replace("*", " ").rpartition(" ")[2]
        return f"{owner}.{_get_text(data, field('name'))}"
    if kind == "impl_item":
        return _get_text(data, field("type")).partition("<")[0]
    return _get_c_name(data, _list_declarators(node)) or _get_text(data, field("name"))


def _list_declarators(node: Node) -> list[Node]:
    """Return the nested declarators (pointers, parameters) around a C name, with the name last."""
    layers = []
    inner = node.child_by_field_name("declarator")
    while inner:
        layers.append(inner)
        if not (inner.type.endswith("declarator") and inner.named_child_count):
            break
        inner = inner.child_by_field_name("declarator") or inner.named_children[-1]
    return layers


def _get_c_name(data: bytes, layers: list[Node]) -> str:
    return _get_text(data, layers[-1]).replace("::", ".") if layers else ""


def _get_text(data: bytes, node: Node | None) -> str:
    if node is None:
        return ""
    written = data[node.start_byte : min(node.end_byte, node.start_byte + _NAME_BYTES)]
    return " ".join(written.decode(errors="ignore").split()).strip("'\"")


def _find_line_start(data: bytes, at: int) -> int:
    """Return the start of the line, or `at` itself on a very long line."""
    newline = data.rfind(b"\n", max(0, at - _LINE_BYTES), at)
    return newline + 1 if newline >= 0 or at <= _LINE_BYTES else at


def _find_line_end(data: bytes, at: int) -> int:
    return data.find(b"\n", max(0, at - 1), at + _LINE_BYTES) + 1 or at
