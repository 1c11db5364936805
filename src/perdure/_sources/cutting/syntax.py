"""tree-sitter, kept away from the input that would stall it or crash the process."""

import importlib
import re
import time
from functools import cache

from tree_sitter import Language, Node, Parser

from perdure._base import limits

# A tree takes far more memory than its text, and people do not write files this long.
_PARSED_BYTES = 1 * limits.MB
_CHUNK_BYTES = 4096
# Recovery from errors is quadratic on what is not code at all. Real code needs a tenth of this CPU time.
_SECONDS = 0.5
_SECONDS_PER_BYTE = 4e-6

# These scanners save their open indents and here-documents in 1,024 bytes, and write past the end.
_INDENT = re.compile(rb"^[ \t\f]++", re.M)
_INDENTS = 200
_HEREDOC = re.compile(rb"""<<[-~]?+(?:'[^'\n]*+|"[^"\n]*+|`[^`\n]*+|\w++)""")
_HEREDOC_BYTES_PER_LINE = 200
_NESTED_HEREDOC = re.compile(rb"#\{[^{}\n]*?<<")
_NESTED_HEREDOCS = 3

# Each `<` may open a type's arguments. Thousands left open take gigabytes, in one step of the parser.
_OPEN_ANGLES = 400


def parse(data: bytes, language: str) -> Node | None:
    """The root of the syntax tree, or None where the text is better cut by lines."""
    if len(data) > _PARSED_BYTES or _overflows_scanner(data, language) or _is_too_ambiguous(data, language):
        return None
    parser = Parser(_grammar(language))
    deadline = time.thread_time() + _SECONDS + _SECONDS_PER_BYTE * len(data)
    try:
        tree = parser.parse(
            lambda at, _point: data[at : at + _CHUNK_BYTES],
            progress_callback=lambda _at, _is_broken: time.thread_time() > deadline,
        )
    except ValueError:  # How a cancelled parse ends.
        return None
    return tree.root_node


def _overflows_scanner(data: bytes, language: str) -> bool:
    if language == "python":
        return len(set(_INDENT.findall(data))) > _INDENTS
    if language in ("ruby", "bash"):
        opened = (_HEREDOC.findall(line) for line in data.split(b"\n") if b"<<" in line)
        return (
            any(sum(len(word) + 4 for word in words) > _HEREDOC_BYTES_PER_LINE for words in opened)
            or len(_NESTED_HEREDOC.findall(data)) > _NESTED_HEREDOCS
        )
    return False


def _is_too_ambiguous(data: bytes, language: str) -> bool:
    if language in ("python", "ruby", "bash", "go"):
        return False
    statements = (statement for statement in data.split(b";") if len(statement) > _OPEN_ANGLES)
    return any(statement.count(b"<") - statement.count(b">") > _OPEN_ANGLES for statement in statements)


@cache
def _grammar(language: str) -> Language:
    if language in ("typescript", "tsx"):
        return Language(getattr(importlib.import_module("tree_sitter_typescript"), f"language_{language}")())
    return Language(importlib.import_module(f"tree_sitter_{language}").language())
