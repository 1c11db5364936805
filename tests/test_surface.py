"""surface.txt lists what programs may rely on, one promise a line. A release may add lines, and no more."""

import ast
import dataclasses
import inspect
import sys
import tempfile
import textwrap
import typing
from collections.abc import Iterator
from pathlib import Path

import perdure
from perdure._core.lookup import Filters
from perdure._engine import Engine
from perdure._ext.chroma_api import app as chroma
from tests.docs import interfaces

PINNED = Path(__file__).with_name("surface.txt")
COMMAND = "python -m tests.test_surface"
HEADER = f"# What programs may rely on. `{COMMAND}` adds to it. No line may change or go."


def test_what_was_promised_is_still_there():
    assert not (gone := missing()), broken(gone)


def test_what_is_new_is_pinned():
    new = sorted(set(surface()) - pinned())
    assert not new, "\n".join([f"If these are meant to be public for good, run `{COMMAND}`:", *new])


def pinned() -> set[str]:
    return set(PINNED.read_text().splitlines()) - {"", HEADER}


def missing() -> list[str]:
    return sorted(pinned() - set(surface()))


def broken(gone: list[str]) -> str:
    reason = (
        "These were removed or changed, which breaks programs written against a release. Keep them working:"
    )
    return "\n".join([reason, *gone])


def surface() -> Iterator[str]:
    """What a call needs stands in one line, so that needing more changes that line."""
    yield from (f"python {line}" for line in _library())
    for command, _ in interfaces.commands():
        words = [one for one in command.arguments if not one.name.startswith("-")]
        for number, word in enumerate(words, 1):
            yield f"cli {command.name} word {number} is {word.name}"
        yield from _operation(f"cli {command.name}", command.arguments, skipping=words)
    for tool in interfaces.tools():
        yield from _operation(f"mcp {tool.name}", tool.arguments)
    for route in interfaces.routes():
        yield from _operation(f"http {route.name}", route.arguments)
    yield from (f"http {route}" for route in _chromas_routes())


def _operation(name: str, arguments: list[interfaces.Argument], skipping=()) -> Iterator[str]:
    needed = sorted(one.name for one in arguments if one.required)
    yield name + (f" needs {', '.join(needed)}" if needed else "")
    for one in arguments:
        if one not in skipping:
            yield from (f"{name} takes {one.name} {type}".rstrip() for type in one.type.split(" or "))
        yield from (f"{name} {one.name} may be {choice}" for choice in one.choices)
        if one.default:
            yield f"{name} {one.name} defaults to {one.default}"


def _chromas_routes() -> list[str]:
    with tempfile.TemporaryDirectory() as folder, Engine(folder) as store:
        routes = chroma.build(store, False).routes
    return [f"{method} {one.path}" for one in routes for method in sorted(one.methods - {"HEAD"})]


def _library() -> Iterator[str]:
    things = [getattr(perdure, name) for name in perdure.__all__]
    for name, thing in zip(perdure.__all__, things, strict=True):
        yield from _class(name, thing) if inspect.isclass(thing) else _function(name, thing)
    inner = {one for thing in things if inspect.isclass(thing) for one in _types_of_fields(thing)}
    for one in sorted(inner - set(things), key=lambda one: one.__name__):
        yield from _class(f"({one.__name__})", one)  # It cannot be imported, but results hold it.


def _types_of_fields(kind: type) -> Iterator[type]:
    hints = list(inspect.get_annotations(kind).values())
    for hint in hints:
        hints += typing.get_args(hint)
        if inspect.isclass(hint) and hint.__module__.startswith("perdure"):
            yield hint
            hints += inspect.get_annotations(hint).values()


def _class(name: str, kind: type) -> Iterator[str]:
    yield f"{name} is a class"
    for base in kind.__mro__[1:]:
        if base not in (object, BaseException, typing.Generic):
            yield f"{name} derives from {base.__name__}"
    if hasattr(kind, "_fields"):
        yield f"{name} unpacks to {', '.join(kind._fields)}"
    elif kind in (perdure.Record, perdure.Collection, perdure.Store):  # Programs make these themselves.
        yield from _call(name, kind)
    if dataclasses.is_dataclass(kind) and not kind.__dataclass_params__.frozen:
        yield f"{name} can be changed"
    for node in ast.walk(tree := _source(kind)):
        if isinstance(node, ast.AnnAssign) and node in tree.body:
            yield f"{name}.{node.target.id}: {ast.unparse(node.annotation)}"
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and node.attr[0] != "_":
            yield f"{name}.{node.attr}"
    for member, value in vars(kind).items():
        if inspect.isfunction(value) and (member[0] != "_" or member in ("__enter__", "__exit__")):
            yield from _function(f"{name}.{member}", value)
        elif isinstance(value, property) and member[0] != "_":
            yield f"{name}.{member}: {ast.unparse(_source(value.fget).returns)}"


def _function(name: str, function) -> Iterator[str]:
    yield from _call(name, function)
    yield f"{name} returns {ast.unparse(_source(function).returns).strip(chr(39))}"


def _call(name: str, callable) -> Iterator[str]:
    parameters = [one for one in inspect.signature(callable).parameters.values() if one.name != "self"]
    bare = [one.replace(annotation=one.empty) for one in parameters if one.kind != one.VAR_KEYWORD]
    yield f"{name}{inspect.Signature([one for one in bare if one.default is one.empty])}"
    for number, one in enumerate(bare, 1):
        if one.default is not one.empty:
            yield f"{name} takes {one}" + ("" if one.kind == one.KEYWORD_ONLY else f" as argument {number}")
    if any("Filters" in str(one.annotation) for one in parameters if one.kind == one.VAR_KEYWORD):
        yield from (f"{name} takes the filter {key}" for key in Filters.__annotations__)


def _source(thing) -> ast.AST:
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


if __name__ == "__main__":
    if gone := missing():
        sys.exit(f"{broken(gone)}\n\nA line that no release had may be deleted from {PINNED.name} by hand.")
    PINNED.write_text("\n".join([HEADER, *dict.fromkeys(surface())]) + "\n")
