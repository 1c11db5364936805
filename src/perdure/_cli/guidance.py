"""Help for new users, and suggestions for mistyped commands and options."""

import difflib
from collections.abc import Collection, Iterable

from perdure._cli.commands import COMMANDS, TASKS

PURPOSE = "One local memory and search engine for AI agents and their people."
_FIRST_STEPS = """\
Start here:
  perdure search "when is the rent due?" ~/notes   search a folder, by word and by meaning
  perdure index ~/notes                            keep it in the store
  perdure remember "The key is under the fern."    save a memory
  perdure setup                                    connect your coding agents"""
# The names that other programs use for the same commands.
_OTHER_NAMES = {
    "search": "find query grep recall",
    "remember": "save note",
    "index": "add init ingest scan sync update reindex embed watch",
    "forget": "rm remove delete purge",
    "get": "show cat read",
    "list": "ls",
    "status": "info stats",
    "check": "doctor verify",
    "repair": "fix recover",
    "setup": "install",
    "setup --remove": "uninstall",
    "daemon start": "start",
    "daemon stop": "stop",
    "agenda": "calendar events",
    "people": "contacts",
    "ui": "web open",
    "--version": "version",
}
_OTHER_OPTIONS = {"--limit": "-n -k --top-k --max-count", "--version": "-v -V"}


def format_welcome() -> str:
    tasks = "\n".join(f"  {task:<21}{' '.join(commands)}" for task, commands in TASKS.items())
    more = "`perdure --help` says what each does, and `perdure COMMAND --help` has examples."
    return f"{PURPOSE}\n\n{_FIRST_STEPS}\n\nCommands:\n{tasks}\n\n{more}"


def format_overview() -> str:
    tasks = (
        "\n".join([f"{task}:", *(f"  {name:<13}{summary}" for name, (_, summary) in commands.items())])
        for task, commands in TASKS.items()
    )
    return "\n\n".join([*tasks, _FIRST_STEPS])


def suggest_command(word: str) -> str:
    """Return a suggestion to append to the error message, or an empty string."""
    meant = {other: name for name, others in _OTHER_NAMES.items() for other in others.split()}
    meant |= {name: name for name in COMMANDS}
    if " " in word.strip():
        return " To look for that, put `search` before it."
    close = _find_closest(word, COMMANDS) if word.lower() not in meant else word.lower()
    close = close or _find_closest(word, meant)
    return f" Did you mean `perdure {meant[close]}`?" if close else ""


def suggest_option(word: str, options: Collection[str]) -> str:
    for option, others in _OTHER_OPTIONS.items():
        if option in options and word in others.split():
            return f" Did you mean {option}?"
    close = _find_closest(word.partition("=")[0].lstrip("-"), [one[2:] for one in options if one[:2] == "--"])
    return f" Did you mean --{close}?" if close else ""


def _find_closest(word: str, known: Iterable[str]) -> str | None:
    word, known = word.lower(), list(known)
    begun = [one for one in known if one.startswith(word)] if len(word) > 1 else []
    return next(iter(begun or difflib.get_close_matches(word, known, 1, 0.7)), None)
