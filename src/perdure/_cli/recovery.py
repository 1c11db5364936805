"""`perdure check`, `repair`, `backup` and `restore`."""

from argparse import ArgumentParser, Namespace

import perdure
from perdure._cli import output

_LOSSES_SHOWN = 50


def check_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--deep", action="store_true", help="also walk every tree and read every snapshot")
    parser.epilog = """\
The exit code is 1 if there is damage. Others may write meanwhile.

examples:
  perdure check
  perdure check --deep"""


def check_command(arguments: Namespace) -> int:
    report = perdure.check(arguments.store, deep=arguments.deep)
    if arguments.json:
        output.json(report)
    else:
        for line in report.problems or ["No damage found."]:
            output.say(line)
        for warning in report.warnings:
            output.note(warning)
    return 0 if report.ok else 1


def repair_arguments(parser: ArgumentParser) -> None:
    parser.epilog = """\
Damaged files move to quarantine/ in the store. The exit code is 1 if anything is lost.

examples:
  perdure repair"""


def repair_command(arguments: Namespace) -> int:
    report = perdure.repair(arguments.store)
    if arguments.json:
        output.json(report)
        return 0 if report.ok else 1
    for line in (*report.found, *report.steps):
        output.say(line)
    holds = f"The store holds {output.counted(report.records, 'record')}"
    if not report.ok:
        output.say(f"{holds}, but not everything came back:")
        for problem in report.problems[:_LOSSES_SHOWN]:
            output.say(f"  {problem}")
        if len(report.problems) > _LOSSES_SHOWN:
            output.say(
                f"  … and {len(report.problems) - _LOSSES_SHOWN:,} more, in lost.txt in the quarantine."
            )
    elif report.found:
        output.say(f"{holds}, and nothing was lost.")
        output.pending(report.pending)
    else:
        output.say(f"No damage found. {holds}.")
    return 0 if report.ok else 1


def backup_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "destination", nargs="?", metavar="DEST", help="a file or a folder (default: backups/ in the store)"
    )
    parser.epilog = """\
examples:
  perdure backup
  perdure backup /mnt/usb/perdure.db"""


def backup_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store:
        snapshot = store.backup(arguments.destination)
    if arguments.json:
        output.json(snapshot)
    else:
        output.say(f"Backed up {output.counted(snapshot.records, 'record')} to {snapshot.path}")


def restore_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "snapshot", metavar="SNAPSHOT", help="a file from `perdure backup`, or one in backups/"
    )
    parser.epilog = """\
It takes effect for every running process. What was purged stays purged.

examples:
  perdure restore /mnt/usb/perdure.db"""


def restore_command(arguments: Namespace) -> None:
    report = perdure.restore(arguments.store, arguments.snapshot)
    if arguments.json:
        output.json(report)
        return
    output.say(f"Restored {output.counted(report.records, 'record')} from {report.path}")
    if report.replaced:
        output.say(f"What it replaced is kept, and can be restored in turn: {report.replaced}")
