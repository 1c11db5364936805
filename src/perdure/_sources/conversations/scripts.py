"""The tool calls in a piece of JavaScript, as Codex writes them: `await tools.exec_command({cmd: "ls"})`.

The script is never run. Strings, lists of strings and the variables that hold them are read, and any other
part of a value is shown as an ellipsis.
"""

import re
from collections.abc import Iterator

from perdure._sources.conversations.turns import Entry

_Value = str | list[str]

_TOKEN = (
    r"""(?s)//[^\n]*+|/\*.*?(?:\*/|\Z)|(?:String\.raw)?`(?:[^`\\]++|\\.)*+`?"""
    r"""|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|[\w$]++|\S"""
)
_ESCAPE = r"(?s)\\(?:u\{([0-9a-fA-F]{1,5})\}|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))"
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": " ", "f": " ", "v": " ", "0": " ", "\n": ""}
_OPENING, _CLOSING = ("(", "[", "{"), (")", "]", "}")
# Bounds on one value, in tokens, and on the text that one variable can grow to.
_VALUE_TOKENS = 200
_VALUE_CHARACTERS = 1_000_000


def find_calls(script: str) -> Iterator[tuple[str, Entry]]:
    """Give each call's tool and arguments. A single argument that is no object is given as `command`."""
    tokens = _split_tokens(script)
    variables: dict[str, _Value] = {}
    for at, token in enumerate(tokens):
        if token in ("const", "let", "var", "tools"):
            match [token, *tokens[at + 1 : at + 5]]:
                case ["tools", ".", name, "(", *_]:
                    yield name, _read_arguments(tokens, at + 4, variables)
                case ["tools", "[", name, "]", "("]:
                    yield _decode(name), _read_arguments(tokens, at + 5, variables)
                case [_, name, "=" | "of" as sign, *_]:
                    value = _evaluate(next(_split_values(tokens, at + 3)), variables)
                    variables[name] = "; ".join(value) if sign == "of" and isinstance(value, list) else value


def list_strings(script: str) -> list[str]:
    return [_decode(token) for token in _split_tokens(script) if _is_string(token)]


def _split_tokens(script: str) -> list[str]:
    return [token for token in re.findall(_TOKEN, script) if not token.startswith(("//", "/*"))]


def _is_string(token: str) -> bool:
    return token.startswith(('"', "'", "`", "String.raw`"))


def _decode(token: str) -> str:
    """The text of a string, or a name as it is."""

    def unescape(match: re.Match[str]) -> str:
        if match[4]:
            return _ESCAPED.get(match[4], match[4])
        return chr(int(match[1] or match[2] or match[3], 16))

    if token.startswith("String.raw`"):
        return token.removeprefix("String.raw`").removesuffix("`")
    return re.sub(_ESCAPE, unescape, token[1:].removesuffix(token[0])) if _is_string(token) else token


def _split_values(tokens: list[str], start: int) -> Iterator[list[str]]:
    """Split at the commas outside brackets, up to the end of the enclosing bracket or the statement."""
    value: list[str] = []
    depth = 0
    for token in tokens[start : start + _VALUE_TOKENS]:
        depth += (token in _OPENING) - (token in _CLOSING)
        # A line may end without a semicolon.
        follows_string = bool(value) and _is_string(value[-1]) and token.isidentifier()
        if depth < 0 or (not depth and (token == ";" or follows_string)):
            break
        if token == "," and not depth:
            yield value
            value = []
        else:
            value.append(token)
    yield value


def _read_arguments(tokens: list[str], start: int, variables: dict[str, _Value]) -> Entry:
    if tokens[start : start + 1] != ["{"]:
        return {"command": _evaluate(next(_split_values(tokens, start)), variables)}
    # `{cmd}` is short for `{cmd: cmd}`.
    fields = filter(None, _split_values(tokens, start + 1))
    return {_decode(field[0]): _evaluate(field[2:] or field, variables) for field in fields}


def _evaluate(tokens: list[str], variables: dict[str, _Value]) -> _Value:
    """The text of an expression. It is empty if no part of it is known."""
    if len(tokens) == 1 and tokens[0] in variables:
        return variables[tokens[0]]
    if tokens[:1] == ["["]:
        return [_decode(token) for token in tokens if _is_string(token)]
    parts: list[str] = []
    depth = size = 0
    for token in tokens:
        depth += (token in _OPENING) - (token in _CLOSING)
        known = None if depth else _decode(token) if _is_string(token) else variables.get(token)
        if known and isinstance(known, str) and size < _VALUE_CHARACTERS:
            parts.append(known)
            size += len(known)
        elif token != "+" and parts[-1:] != ["…"]:
            parts.append("…")
    return "".join(parts) if size else ""
