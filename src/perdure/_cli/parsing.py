"""Parses the command line into a command and its arguments."""

import argparse
import functools
import importlib
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import perdure
from perdure._base.location import has_password
from perdure._cli.commands import COMMANDS

Command = Callable[[argparse.Namespace], int | None]


class Parser(argparse.ArgumentParser):
    dash_hint = " Text that starts with a dash goes after --."

    def __init__(self, prog: str, description: str | None = None) -> None:
        # Asking the terminal for its width would import shutil, for every command.
        formatter = functools.partial(argparse.RawDescriptionHelpFormatter, width=100)
        super().__init__(prog, description=description, formatter_class=formatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        self.refuse(f"{message[0].upper()}{message[1:]}.")

    def refuse(self, sentences: str) -> NoReturn:
        raise perdure.InvalidInput(f"{sentences} See `{self.prog} --help`.")

    def parse_words(self, words: Sequence[str]) -> argparse.Namespace:
        # Options may come between a query and its paths, but argparse cannot combine that with `--`.
        parse = self.parse_known_args if "--" in words else self.parse_known_intermixed_args
        try:
            arguments, extra = parse(words)
        except perdure.InvalidInput:
            self._reject_unknown_option(words)  # It is the likely cause of any other error.
            raise
        if extra:
            self._reject_unknown_option(words)
            self.refuse(f"Unexpected argument {extra[0]!r}. Text with spaces goes in quotes.")
        return arguments

    def _reject_unknown_option(self, words: Sequence[str]) -> None:
        from perdure._cli.guidance import suggest_option

        known = ["--help", *re.findall(r"(?<![\w-])--?[a-z][\w-]*", self.format_usage())]
        for word in itertools.takewhile(lambda word: word != "--", words):
            name = word.partition("=")[0]
            if re.fullmatch(r"-[^\s\d.]\S*", name) and name not in known:
                self.refuse(f"There is no option {name}.{suggest_option(name, known) or self.dash_hint}")

    def add_shared_options(self) -> None:
        self.add_argument(
            "--store",
            metavar="PATH|URL",
            help="a folder or a postgresql:// URL (default: $PERDURE_STORE, else ~/.perdure)",
        )
        self.add_argument("--json", action="store_true", help="print one JSON object")


class _TopParser(Parser):
    dash_hint = " A command's own options go after the command."

    def __init__(self) -> None:
        super().__init__("perdure")
        self.add_shared_options()
        self.add_argument("--version", action="version", version=f"perdure {perdure.__version__}")

    def format_help(self) -> str:
        from perdure._cli import guidance

        self.usage = "perdure [--store PATH|URL] [--json] COMMAND ..."
        self.description, self.epilog = guidance.PURPOSE, guidance.format_overview()
        return super().format_help()


def parse(argv: Sequence[str]) -> tuple[Command, argparse.Namespace]:
    top = _TopParser()
    at = _find_command(argv)
    if _has_misplaced_url(argv, at):
        top.refuse("A team's URL goes after --store, or straight after `perdure migrate`.")
    shared = top.parse_words(argv[:at]) if at else top.parse_args([])
    if not argv[at:]:
        return _show_welcome, shared
    name, *rest = argv[at:]
    if name == "help":
        return parse([*rest[:1], "--help"])
    if name not in COMMANDS:
        from perdure._cli.guidance import suggest_command

        top.refuse(f"There is no command {name!r}.{suggest_command(name)}")
    parser = _add_arguments(Parser(f"perdure {name}"), name)
    parser.set_defaults(store=shared.store, json=shared.json)
    arguments = parser.parse_words(rest)
    command: Command = _load_function(name, "command")
    return command, arguments


def build_all_parsers() -> tuple[Parser, dict[str, Parser]]:
    """Return the top parser and each command's parser. This imports every command, so `parse` avoids it."""
    top = _TopParser()
    under = top.add_subparsers(metavar="COMMAND", parser_class=Parser, prog="perdure")
    return top, {
        name: _add_arguments(under.add_parser(name, help=summary), name)
        for name, (_, summary) in COMMANDS.items()
    }


def _find_command(argv: Sequence[str]) -> int:
    at = 0
    while at < len(argv) and argv[at].startswith("-"):
        at += 2 if argv[at] == "--store" else 1
    return at


def _has_misplaced_url(argv: Sequence[str], at: int) -> bool:
    """If a URL were treated as a path or an extra argument, an error would show its password."""
    command = "".join(argv[at : at + 1])
    return command not in ("remember", "search", "ask") and any(
        has_password(word)
        and not word.startswith("-")
        and before != "--store"
        and (command != "migrate" or before == "--share")
        for before, word in zip(["", *argv], argv, strict=False)
    )


def _add_arguments(parser: Parser, name: str) -> Parser:
    summary = COMMANDS[name][1]
    parser.description = f"{summary[0].upper()}{summary[1:]}."
    _load_function(name, "arguments")(parser)
    parser.add_shared_options()
    return parser


def _load_function(name: str, role: str) -> Any:
    return getattr(importlib.import_module(f"perdure._cli.{COMMANDS[name][0]}"), f"{name}_{role}")


def _show_welcome(arguments: argparse.Namespace) -> None:
    from perdure._cli import guidance, output

    if arguments.json:
        output.json({"version": perdure.__version__, "commands": list(COMMANDS)})
    else:
        output.say(guidance.format_welcome())
