"""The commands, MCP tools and HTTP routes with their arguments, read from the code."""

import argparse
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from perdure._cli import parsing
from perdure._server.app import build_api
from perdure._server.mcp.tools import TOOLS


class Argument(NamedTuple):
    name: str
    type: str
    required: bool
    choices: list[str]
    default: str | None
    description: str


class Operation(NamedTuple):
    name: str
    group: str
    description: str
    arguments: list[Argument]


def list_commands() -> Iterator[tuple[Operation, argparse.ArgumentParser]]:
    """The first is `perdure` itself, with the global options. An argument's type is its placeholder."""
    top, parsers = parsing.build_all_parsers()
    for parser in (top, *parsers.values()):
        shared = () if parser is top else top._option_string_actions
        actions = [one for one in parser._actions if one.nargs != argparse.PARSER]
        arguments = [_read_flag(one) for one in actions if not set(one.option_strings) & set(shared)]
        yield Operation(parser.prog, "", parser.description or "", arguments), parser


def _read_flag(action: argparse.Action) -> Argument:
    name, type = "/".join(action.option_strings), action.metavar if action.nargs != 0 else ""
    type = " ".join(type) if isinstance(type, tuple) else type
    if not name:
        name, type = type + "..." * (action.nargs in ("*", "+")), ""
    elif isinstance(action, argparse._AppendAction):
        type += " (repeatable)"
    required = action.required and action.nargs != "*"
    default = str(action.default) if action.default and action.default != argparse.SUPPRESS else None
    return Argument(name, type, required, list(action.choices or ()), default, action.help or "")


def list_tools() -> Iterator[Operation]:
    for tool in TOOLS.values():
        listed = tool.listing()
        yield Operation(listed.name, "", listed.description, list(_read_fields(listed.input_schema, {})))


def list_routes() -> Iterator[Operation]:
    """Arguments are written `?query`, `Header:` and `{path}`."""
    spec = build_api(None).openapi()
    schemas = spec["components"]["schemas"]
    for path, methods in spec["paths"].items():
        for method, route in methods.items():
            arguments = [
                _read_field(
                    {"path": "{{{}}}", "query": "?{}", "header": "{}:"}[one["in"]].format(one["name"]),
                    one["schema"],
                    one["required"],
                    schemas,
                )
                for one in route.get("parameters", ())
            ]
            for body in route.get("requestBody", {}).get("content", {}).values():
                arguments += _read_fields(_list_alternatives(body["schema"], schemas)[0], schemas)
            description = " ".join(route.get("description", f"{route['summary'].capitalize()}.").split())
            yield Operation(f"{method.upper()} {path}", route["tags"][0].capitalize(), description, arguments)


def _read_fields(schema: dict[str, Any], schemas: dict[str, Any], prefix: str = "") -> Iterator[Argument]:
    for name, one in schema.get("properties", {}).items():
        yield _read_field(prefix + name, one, name in schema.get("required", ()), schemas)
        for inner in _list_alternatives(one, schemas):
            yield from _read_fields(inner, schemas, f"{prefix}{name}.")


def _read_field(name: str, schema: dict[str, Any], required: bool, schemas: dict[str, Any]) -> Argument:
    kinds = _list_alternatives(schema, schemas)
    choices = [str(value) for one in kinds for value in one.get("items", one).get("enum", ())]
    default = None if schema.get("default") in (None, "", []) else json.dumps(schema["default"])
    type = " or ".join(dict.fromkeys(_describe_type(one, schemas) for one in kinds))
    return Argument(
        name, type, required, list(dict.fromkeys(choices)), default, schema.get("description", "")
    )


def _describe_type(schema: dict[str, Any], schemas: dict[str, Any]) -> str:
    if schema.get("items"):
        return f"list of {_describe_type(_list_alternatives(schema['items'], schemas)[0], schemas)}s"
    return schema.get("type", "any")


def _list_alternatives(schema: dict[str, Any], schemas: dict[str, Any]) -> list[dict[str, Any]]:
    if "$ref" in schema:
        return _list_alternatives(schemas[schema["$ref"].rpartition("/")[2]], schemas)
    if "anyOf" in schema:
        return [each for one in schema["anyOf"] for each in _list_alternatives(one, schemas)]
    return [] if schema.get("type") == "null" else [schema]
