"""The last step of `perdure setup`: offer to read the conversations that agents have had so far."""

import os
import shlex
import sys
import warnings
from argparse import Namespace
from collections.abc import Collection
from itertools import groupby

import perdure
from perdure._agents.past import History, drop_indexed, find_histories
from perdure._base.location import is_team_folder
from perdure._cli import output
from perdure._core.reports import IndexReport


def offer_histories(
    clients: Collection[str], folder: str, arguments: Namespace
) -> tuple[list[History], IndexReport | None]:
    """Return the histories that were found, and the report if they were read."""
    histories = find_histories(clients)
    if histories and not arguments.history:
        histories = _drop_indexed(histories, folder)
    if not arguments.json:
        _show_histories(histories, arguments)
    if not histories or arguments.dry_run:
        return histories, None
    if not arguments.history:
        if arguments.json:
            return histories, None
        if not _ask(folder):
            output.say(f"To read them, run: {_format_command(folder, arguments)}")
            return histories, None
    with perdure.open(folder) as store, output.progress_bar() as progress, warnings.catch_warnings():
        warnings.simplefilter("ignore", perdure.Notice)  # The report has them.
        report = store.index(*(history.path for history in histories), embed=False, progress=progress)
    for warning in report.warnings:
        output.note(warning)
    if not arguments.json:
        _show_report(report)
    return histories, report


def _drop_indexed(histories: list[History], folder: str) -> list[History]:
    if not os.path.isdir(folder):  # Opening would create the store.
        return histories
    try:
        with perdure.open(folder) as store:
            return drop_indexed(histories, {root.path for root in store.roots()})
    except perdure.Error as error:  # The agents are set up, so this is no reason to fail.
        output.note(f"The store cannot say which past conversations it has. {error}")
        return histories


def _show_histories(histories: list[History], arguments: Namespace) -> None:
    if histories:
        output.say("\nPast conversations:")
    elif arguments.history:
        output.say("No past conversations were found.")
    for client, group in groupby(histories, lambda history: history.client):
        places = list(group)
        files = output.format_count(sum(place.files for place in places), "file")
        size = output.format_size(sum(place.size for place in places))
        path = os.path.commonpath([place.path for place in places])
        print(f"  {client}: {files}, {size}", output.colorize(path, "faint"), sep="  ")


def _ask(folder: str) -> bool:
    """Ask if there is a terminal. If a team would get them, the default is no."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    is_shared = False
    if is_team_folder(folder):
        with perdure.open(folder) as store:
            is_shared = store.capture.read_settings().shared
    question = "Read them into the team's store? [y/N] " if is_shared else "Read them now? [Y/n] "
    try:
        answer = input(question).strip().lower()
    except EOFError:
        print()
        return False
    return answer in ("y", "yes") or not (answer or is_shared)


def _format_command(folder: str, arguments: Namespace) -> str:
    store = [] if arguments.store is None else ["--store", folder]  # Not the URL, which may hold a password.
    return shlex.join(["perdure", "setup", *arguments.clients, "--history", *store])


def _show_report(report: IndexReport) -> None:
    output.say(str(report))
    if report.skipped:
        output.say("`perdure index` says why files were skipped.")
    if report.pending:
        output.say("They are found by word now, and by meaning once the daemon has embedded them.")
