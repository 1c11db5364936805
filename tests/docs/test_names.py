"""Every name that the user docs show exists, so that a program which follows them keeps working."""

import ast
import builtins
import dataclasses
import functools
import inspect
import re
import tomllib
import typing
from collections.abc import Iterator

import pytest

import perdure
from perdure._base.config import Config
from tests.docs import interfaces, pages

# The other pages are generated, describe the past, or are for contributors.
USER_PAGES = [
    pages.ROOT / "README.md",
    *(page for page in sorted(pages.ROOT.glob("docs/*.md")) if page.stem not in ("internals", "benchmarks")),
]
# Names that belong to other programs, or that an example invents.
FOREIGN = {
    *("--reinstall", "uvx", "/hooks", "APPS", "args", "https", "mailto", "deleted", "Host", "Origin"),
    *("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "TMPDIR", "PGPASSWORD"),
    *("HF_ENDPOINT", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_TOKEN"),
    *("listen_addresses", "ssl", "ssl_cert_file", "ssl_key_file", "fsync", "full_page_writes"),
    *("pg_amcheck", "pg_signal_backend", "pg_read_all_stats", "recency_score"),
    "hot_standby_feedback",
    *("load_user_prefs", "loadUserPrefs", "widgets", "Ana", "Mueller", "Müller"),
}
# Routes that the OpenAPI description leaves out.
UNLISTED_ROUTES = {"/mcp", "/openapi.json"}


@functools.cache
def list_flags() -> dict[str, set[str]]:
    """Each command's flags, including the global ones."""
    (top, _), *commands = interfaces.list_commands()
    return {
        command.name.split()[1]: {
            flag for argument in (*top.arguments, *command.arguments) for flag in argument.name.split("/")
        }
        for command, _ in commands
    }


@functools.cache
def list_subcommands() -> dict[str, set[str]]:
    """The choices of each command's first argument, such as `start` for `daemon`."""
    found = {}
    for command, _ in list(interfaces.list_commands())[1:]:
        first = next((one for one in command.arguments if not one.name.startswith("-")), None)
        found[command.name.split()[1]] = set(first.choices if first else ())
    return found


@functools.cache
def list_tools() -> dict[str, set[str]]:
    return {tool.name: {one.name for one in tool.arguments} for tool in interfaces.list_tools()}


@functools.cache
def list_routes() -> set[str]:
    """Each route as `METHOD /path` and as `/path`."""
    names = {route.name for route in interfaces.list_routes()}
    return names | {name.split()[1] for name in names} | UNLISTED_ROUTES


@functools.cache
def list_source_strings() -> set[str]:
    """The string literals of the source, with `{}` for each value in an f-string."""
    found = set()
    for file in (pages.ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                found.add(node.value)
            elif isinstance(node, ast.JoinedStr):
                found.add(
                    "".join(one.value if isinstance(one, ast.Constant) else "{}" for one in node.values)
                )
    return found


def list_members(owner: object) -> set[str]:
    if owner is perdure:
        return set(perdure.__all__)
    fields = [field.name for field in dataclasses.fields(owner)] if dataclasses.is_dataclass(owner) else []
    if owner is perdure.Hits:  # A list, whose own attributes exist only on an instance.
        fields = dir(perdure.Hits())
    return {name for name in (*dir(owner), *inspect.get_annotations(owner), *fields) if name[0] != "_"}


def list_keywords(function: object) -> set[str]:
    found = set()
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is not parameter.VAR_KEYWORD:
            found.add(name)
            continue
        unpacked = parameter.annotation  # Unpack[a TypedDict]
        if isinstance(unpacked, str):
            unpacked = eval(unpacked, inspect.unwrap(function).__globals__)
        found |= typing.get_args(unpacked)[0].__annotations__.keys()
    return found


@functools.cache
def list_store_keywords() -> set[str]:
    methods = inspect.getmembers(perdure.Store, inspect.isfunction)
    return {keyword for name, method in methods if name[0] != "_" for keyword in list_keywords(method)}


@functools.cache
def list_all_names() -> set[str]:
    """What a name may mean when nothing around it says which kind it is."""
    public = [getattr(perdure, name) for name in perdure.__all__]
    return {
        *perdure.__all__,
        *(member for one in public if inspect.isclass(one) for member in list_members(one)),
        *list_store_keywords(),
        *list_flags(),
        *list_tools(),
        *(argument.name for route in interfaces.list_routes() for argument in route.arguments),
        *Config._fields,
        *list_source_strings(),
        *dir(builtins),
    }


def is_variable(name: str) -> bool:
    """Whether the source has this environment variable, also as $NAME or like PERDURE_{}_KEY."""
    strings, parts = list_source_strings(), name.split("_")
    return bool({name, f"${name}"} & strings) or any(
        part.lower() in strings and "_".join([*parts[:at], "{}", *parts[at + 1 :]]) in strings
        for at, part in enumerate(parts[1:-1], 1)
    )


def find_owner(node: ast.expr) -> object:
    """What `perdure`, `store` or a public class's name means. None for any other expression."""
    name = node.id if isinstance(node, ast.Name) else None
    if name in perdure.__all__ and name[0].isupper():
        return getattr(perdure, name)
    return {"perdure": perdure, "store": perdure.Store}.get(name)


def check_python(code: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(code)):
        match node:
            case ast.Attribute(value, name) if owner := find_owner(value):
                if name not in list_members(owner):
                    yield name
            case ast.Call(ast.Attribute(value, name), _, keywords) if owner := find_owner(value):
                if name in list_members(owner):
                    yield from {one.arg for one in keywords} - list_keywords(getattr(owner, name))
            case ast.Call(ast.Attribute(_, "call_tool"), [ast.Constant(tool), ast.Dict(keys)]):
                yield from (
                    {key.value for key in keys} - list_tools()[tool] if tool in list_tools() else [tool]
                )


def check_command(command: str, *words: str) -> Iterator[str]:
    if command in list_flags():
        yield from {word for word in words if word.startswith("--")} - list_flags()[command]
        if words and words[0].isalpha() and words[0].islower() and list_subcommands()[command]:
            yield from {words[0]} - list_subcommands()[command]
    elif not command.isupper():  # Capitals are a placeholder.
        yield command


def check_span(text: str) -> Iterator[str]:
    """Check some inline code, whose form says what kind of name it is."""
    first, *rest = text.split()
    if first == "perdure" and rest:
        yield from check_command(*rest)
    elif setting := re.fullmatch(r"(\w+) = .+", text):
        yield from {setting[1]} - set(Config._fields)
    elif first in list_flags() and rest:
        yield from check_command(first, *rest)
    elif first.startswith("--") and first[2:3].isalpha():
        yield from {first}.difference(*list_flags().values())
    elif re.fullmatch(r"[A-Z]+ /\S+|/[\w.]+(/\w+)?", text):
        yield from {text} - list_routes()
    elif variable := re.fullmatch(r"([A-Z][A-Z_]+)(=.*)?", text):
        yield from () if is_variable(variable[1]) else [variable[1]]
    elif keyword := re.fullmatch(r"(\w+)=.*", text):
        yield from {keyword[1]} - list_store_keywords()
    elif re.fullmatch(r"\w+\.\w+(\(.*\))?", text) and not text.endswith((".db", ".log")):
        yield from check_python(text)
    elif re.fullmatch(r"\$?[A-Za-z]\w*", text):
        yield from {text} - list_all_names()


def find_unknown_names(markdown: str) -> set[str]:
    """The names in a page that do not exist. test_manual.py parses the commands of its shell examples."""
    unknown = {name for name in re.findall(r"\bPERDURE_\w+", markdown) if not is_variable(name)}
    unknown |= set(re.findall(r"/api/[\w/]*\w", markdown)) - list_routes()
    columns = {"Methods": list_members(perdure.Store), "Tools": list_tools(), "Error": perdure.__all__}
    for text, column in pages.find_code_spans(markdown):
        kind = column.partition(" ")[0]
        unknown.update({text}.difference(columns[kind]) if kind in columns else check_span(text))
    for token in pages.parse(markdown):
        if token.info == "python":
            unknown.update(check_python(token.content))
        elif token.info == "toml":
            unknown |= tomllib.loads(token.content).keys() - set(Config._fields)
    return unknown - FOREIGN


@pytest.mark.parametrize("page", USER_PAGES, ids=pages.get_name)
def test_every_name_in_the_user_docs_exists(page):
    assert not find_unknown_names(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("markdown", "wrong"),
    [
        ("`perdure.Shop`", "Shop"),
        ("`IndexSummary`", "IndexSummary"),
        ("`Hit.rating`", "rating"),
        ("`store.memorise(text)`", "memorise"),
        ("`store.search(query, sinse=1)`", "sinse"),
        ("`top_n=`", "top_n"),
        ("```python\nperdure.Record(txt='a')\n```", "txt"),
        ("| Methods |\n|---|\n| `put`, `serve` |", "serve"),
        ("`perdure memorise`", "memorise"),
        ("`perdure daemon reboot`", "reboot"),
        ("`undo --deep`", "--deep"),
        ("`--deeper`", "--deeper"),
        ("| Tools |\n|---|\n| `get`, `undo` |", "undo"),
        ("```python\nclient.call_tool('search', {'text': 'a'})\n```", "text"),
        ("`DELETE /health`", "DELETE /health"),
        ("```sh\ncurl localhost:8001/api/find\n```", "/api/find"),
        ("```toml\nmodell = 'a'\n```", "modell"),
        ("`distill = true`", "distill"),
        ("`PERDURE_NOSUCH_KEY`", "PERDURE_NOSUCH_KEY"),
        ("`CODEX_FOLDER`", "CODEX_FOLDER"),
    ],
)
def test_a_wrong_name_is_found(markdown, wrong):
    assert find_unknown_names(markdown) == {wrong}
