"""The list of commands, and the outer edge where errors become sentences and exit codes."""

import argparse
import functools
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import perdure
from perdure._cli import output

# A command is two functions in the module named here: `<name>_arguments` and `<name>_command`.
# Only the module of the command that runs is imported.
_COMMANDS = {
    "search": ("search", "find passages by word and by meaning"),
    "ask": ("knowledge", "answer a question, with sources"),
    "agenda": ("knowledge", "list the events of your calendars"),
    "brief": ("knowledge", "say who somebody is, and what you have to do with them"),
    "index": ("files", "read folders and files, or bring the known ones up to date"),
    "roots": ("files", "list the indexed folders and files, or remove one"),
    "remember": ("memories", "save a memory, or revise one"),
    "get": ("records", "show one record"),
    "list": ("records", "list records"),
    "forget": ("records", "remove records or files from the store"),
    "undo": ("records", "bring back what was revised or forgotten"),
    "feedback": ("memories", "report how acting on a memory turned out"),
    "relate": ("memories", "say that a memory supersedes, contradicts or relates to another"),
    "approve": ("memories", "vouch for a memory, or make it a golden rule"),
    "export": ("transfer", "write every record as JSON Lines"),
    "import": ("transfer", "read records from JSON Lines"),
    "rescue": ("rescue", "get data out of Chroma, DuckDB or another tool, even if damaged"),
    "status": ("upkeep", "say what the store holds, and what ails it"),
    "check": ("recovery", "look for damage, changing nothing"),
    "repair": ("recovery", "mend a damaged store, keeping the original"),
    "backup": ("recovery", "take a verified snapshot, while others write"),
    "restore": ("recovery", "go back to a snapshot, keeping what it replaces"),
    "migrate": ("team", "copy the store to a team's PostgreSQL server, or back to a folder"),
    "share": ("team", "let the team have your conversations, events or people"),
    "ui": ("page", "open the web page, signed in"),
    "setup": ("agents", "give the coding agents on this machine one memory"),
    "capture": ("agents", "pause the capture of conversations, or switch it off for a project"),
    "hook": ("agents", "answer a coding agent's event, on standard input"),
    "mcp": ("serving", "serve an agent over MCP on standard input and output"),
    "daemon": ("serving", "start, stop or ask about the background server"),
    "serve": ("serving", "run the server in the foreground"),
    "compact": ("upkeep", "make the store's file as small as it can be"),
}
_FIRST_STEPS = """\
first steps:
  perdure search "how do I restore a backup?" ~/notes
  perdure remember "Deploys wait for the nightly backup."
  perdure setup
  perdure COMMAND --help"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str) -> None:
        # Asking the terminal for its width would import shutil, for every command.
        formatter = functools.partial(argparse.RawDescriptionHelpFormatter, width=100)
        super().__init__(prog, description=description, formatter_class=formatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        if "required: QUERY" in message:
            message = "give a query, after -- if it starts with a dash"
        raise perdure.InvalidInput(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def add_shared_options(self) -> None:
        self.add_argument(
            "--store", metavar="PATH", help="the store (default: $PERDURE_STORE, else ~/.perdure)"
        )
        self.add_argument("--json", action="store_true", help="print one JSON object")


def run(argv: Sequence[str]) -> int:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _terminated)
    warnings.simplefilter("always", perdure.Notice)
    warnings.showwarning = lambda message, *_, **__: output.note(str(message))
    wants_json = "--json" in argv[: argv.index("--") if "--" in argv else None]
    try:
        code = _dispatch(argv)
        sys.stdout.flush()
        return code
    except perdure.Error as error:
        if isinstance(error.__cause__, BrokenPipeError):
            return _reader_left()
        return _failed(str(error), 2 if isinstance(error, perdure.InvalidInput) else 1, wants_json)
    except KeyboardInterrupt as interrupt:
        number = signal.SIGTERM if interrupt.args else signal.SIGINT
        return _failed(
            "Interrupted. What was finished is kept; run it again to go on.", 128 + number, wants_json
        )
    except BrokenPipeError:
        return _reader_left()
    except OSError as error:  # The store explains its own, so this one is from the output or a named file.
        _reader_left()
        return _failed(f"{error.filename or 'The output'} cannot be used: {error.strerror}.", 1, False)


def _dispatch(argv: Sequence[str]) -> int:
    parser = _Parser("perdure", "One local memory and search engine for AI agents and their people.")
    listing = "".join(f"  {name:<10}{summary}\n" for name, (_, summary) in _COMMANDS.items())
    parser.epilog = f"commands:\n{listing}\n{_FIRST_STEPS}"
    parser.usage = "perdure [--store PATH] [--json] COMMAND ..."
    parser.add_shared_options()
    parser.add_argument("--version", action="version", version=f"perdure {perdure.__version__}")
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    shared = parser.parse_args(argv)
    if not shared.words:
        parser.print_help()
        return 0
    name, *rest = shared.words
    if name not in _COMMANDS:
        parser.error(f"there is no command {name!r}")

    module_name, summary = _COMMANDS[name]
    module = importlib.import_module(f"perdure._cli.{module_name}")
    parser = _Parser(f"perdure {name}", f"{summary[0].upper()}{summary[1:]}.")
    getattr(module, f"{name}_arguments")(parser)
    parser.add_shared_options()
    parser.set_defaults(store=shared.store, json=shared.json)
    # Options may stand between a query and its paths, but argparse cannot do that together with `--`.
    arguments = parser.parse_args(rest) if "--" in rest else parser.parse_intermixed_args(rest)
    code: int | None = getattr(module, f"{name}_command")(arguments)
    return code or 0


def _terminated(number: int, _frame: object) -> NoReturn:
    raise KeyboardInterrupt(number)


def _failed(message: str, code: int, wants_json: bool) -> int:
    output.note(message)
    if wants_json:
        output.json({"error": message})
    return code


def _reader_left() -> int:
    """End quietly, as in `perdure list | head`. Python would complain when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 128 + signal.SIGPIPE
