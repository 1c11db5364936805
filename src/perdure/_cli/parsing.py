"""From the words on the command line to a command and its arguments."""

import argparse
import functools
import importlib
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import perdure
from perdure._base.location import has_password
from perdure._cli.commands import COMMANDS

Command = Callable[[argparse.Namespace], int | None]

# argparse's complaints, each with the argument's name as its first group.
_REWORDED = {
    r"the following arguments are required: ([^,]+).*": "{0} is missing: {help}.",
    r"argument (\S+): expected one argument": "{0} needs a value: {help}.",
    r"argument (\S+): invalid choice: (.*) \(choose from (.*)\)": "{0} cannot be {1}. Choose from {2}.",
    r"argument (\S+): invalid int value: (.*)": "{0} must be a whole number, not {1}.",
    r"argument (\S+): invalid float value: (.*)": "{0} must be a number, not {1}.",
}


class Parser(argparse.ArgumentParser):
    about_dashes = " Text that starts with a dash goes after --."

    def __init__(self, prog: str, description: str | None = None) -> None:
        # Asking the terminal for its width would import shutil, for every command.
        formatter = functools.partial(argparse.RawDescriptionHelpFormatter, width=100)
        super().__init__(prog, description=description, formatter_class=formatter, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        helps = {"/".join(one.option_strings) or one.metavar: one.help for one in self._actions}
        for theirs, ours in _REWORDED.items():
            if match := re.fullmatch(theirs, message):
                self.refuse(ours.format(*match.groups(), help=helps.get(match[1])))
        self.refuse(f"{message[0].upper()}{message[1:]}.")

    def refuse(self, sentences: str) -> NoReturn:
        raise perdure.InvalidInput(f"{sentences} See `{self.prog} --help`.")

    def _parse_optional(self, arg_string: str) -> Any:
        """Say at once that an option is unknown. argparse would complain of what it then misses."""
        parsed = super()._parse_optional(arg_string)
        name = arg_string.partition("=")[0]
        if parsed is not None and name not in self._option_string_actions:
            from perdure._cli.guidance import instead_of_option

            advice = instead_of_option(name, self._option_string_actions)
            self.refuse(f"There is no option {name}.{advice or self.about_dashes}")
        return parsed

    def add_shared_options(self) -> None:
        self.add_argument(
            "--store",
            metavar="PATH|URL",
            help="a folder or a postgresql:// URL (default: $PERDURE_STORE, else ~/.perdure)",
        )
        self.add_argument("--json", action="store_true", help="print one JSON object")


class _Top(Parser):
    about_dashes = " A command's own options go after the command."

    def __init__(self) -> None:
        super().__init__("perdure")
        self.add_shared_options()
        self.add_argument("--version", action="version", version=f"perdure {perdure.__version__}")

    def format_help(self) -> str:
        from perdure._cli import guidance

        self.usage = "perdure [--store PATH|URL] [--json] COMMAND ..."
        self.description, self.epilog = guidance.PURPOSE, guidance.overview()
        return super().format_help()


def parse(argv: Sequence[str]) -> tuple[Command, argparse.Namespace]:
    top = _Top()
    at = _place_of_command(argv)
    if _misplaces_a_url(argv, at):
        top.refuse("A team's URL goes after --store, or straight after `perdure migrate`.")
    shared = top.parse_args(argv[:at])
    if not argv[at:]:
        return _welcome, shared
    name, *rest = argv[at:]
    if name == "help":
        return parse([*rest[:1], "--help"])
    if name not in COMMANDS:
        from perdure._cli.guidance import instead_of_command

        top.refuse(f"There is no command {name!r}.{instead_of_command(name)}")
    parser = _filled(Parser(f"perdure {name}"), name)
    parser.set_defaults(store=shared.store, json=shared.json)
    # Options may stand between a query and its paths, but argparse cannot do that together with `--`.
    arguments, extra = (parser.parse_known_args if "--" in rest else parser.parse_known_intermixed_args)(rest)
    if extra:
        parser.refuse(f"{extra[0]!r} is one word too many. Text with spaces goes in quotes.")
    command: Command = _function(name, "command")
    return command, arguments


def everything() -> tuple[Parser, dict[str, Parser]]:
    """One parser with every command under it, and those by name. It imports them all, so `parse` does not."""
    top = _Top()
    under = top.add_subparsers(metavar="COMMAND", parser_class=Parser, prog="perdure")
    return top, {
        name: _filled(under.add_parser(name, help=summary), name) for name, (_, summary) in COMMANDS.items()
    }


def _place_of_command(argv: Sequence[str]) -> int:
    at = 0
    while at < len(argv) and argv[at].startswith("-"):
        at += 2 if argv[at] == "--store" else 1
    return at


def _misplaces_a_url(argv: Sequence[str], at: int) -> bool:
    """Taken for a path or a surplus word, it would be shown with its password."""
    command = "".join(argv[at : at + 1])
    return command not in ("remember", "search", "ask") and any(
        has_password(word)
        and not word.startswith("-")
        and before != "--store"
        and (command != "migrate" or before == "--share")
        for before, word in zip(["", *argv], argv, strict=False)
    )


def _filled(parser: Parser, name: str) -> Parser:
    summary = COMMANDS[name][1]
    parser.description = f"{summary[0].upper()}{summary[1:]}."
    _function(name, "arguments")(parser)
    parser.add_shared_options()
    return parser


def _function(name: str, role: str) -> Any:
    return getattr(importlib.import_module(f"perdure._cli.{COMMANDS[name][0]}"), f"{name}_{role}")


def _welcome(arguments: argparse.Namespace) -> None:
    from perdure._cli import guidance, output

    if arguments.json:
        output.json({"version": perdure.__version__, "commands": list(COMMANDS)})
    else:
        output.say(guidance.welcome())
