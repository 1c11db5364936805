"""`perdure migrate` and `perdure share`."""

from argparse import ArgumentParser, Namespace

import perdure
from perdure._agents import capture
from perdure._cli import output
from perdure._core.privacy import PERSONAL
from perdure._store import Store

_NAMED_CONFLICTS = 20
_SUBJECTS = tuple(PERSONAL.values())


def migrate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("destination", metavar="DEST", help="a postgresql:// URL, or a folder")
    parser.add_argument(
        "--share",
        action="append",
        choices=_SUBJECTS,
        metavar="WHAT",
        help=f"also let the team have your {', '.join(_SUBJECTS)}, from now on; may be repeated",
    )
    parser.epilog = """\
The source is only read. Run it again to finish after an interruption, or to bring over what is new.
A record that the destination has otherwise is left as it is there, and makes the exit code 1.

examples:
  perdure migrate postgresql://ana@db.example.com/perdure
  perdure migrate ~/perdure-copy --store postgresql://ana@db.example.com/perdure"""


def migrate_command(arguments: Namespace) -> int:
    with perdure.open(arguments.store) as store, output.progress_bar() as progress:
        report = store.migrate(arguments.destination, share=arguments.share or (), progress=progress)
    for warning in report.warnings:
        output.note(warning)
    if arguments.json:
        output.json(report)
        return 1 if report.conflicts else 0
    for collection, id, reason in report.conflicts[:_NAMED_CONFLICTS]:
        output.note(f"{id} in {collection} was not copied. {reason}")
    if len(report.conflicts) > _NAMED_CONFLICTS:
        output.note(f"Nor were {len(report.conflicts) - _NAMED_CONFLICTS:,} more; --json lists all.")
    output.say(
        f"Verified {output.counted(report.records, 'record')} in {report.destination}: "
        f"{report.copied:,} copied, {report.records - report.copied:,} there already.\n"
        "To use that store, set PERDURE_STORE to it and run `perdure setup` again."
    )
    output.pending(report.pending)
    return 1 if report.conflicts else 0


def share_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("subjects", nargs="*", metavar="WHAT", help=f"any of {', '.join(_SUBJECTS)}")
    parser.add_argument("--stop", action="store_true", help="send no more; what the team has stays there")
    parser.epilog = """\
A team's store gets none of these from a machine until it is told to. Alone, this says what is shared.

examples:
  perdure share conversations
  perdure share events people --stop"""


def share_command(arguments: Namespace) -> None:
    if arguments.stop and not arguments.subjects:
        raise perdure.InvalidInput(f"Name what to stop sharing: {', '.join(_SUBJECTS)}.")
    with Store(arguments.store) as store:
        if arguments.subjects and store.machine:
            capture.drain(store)  # What was said until now is treated as it was until now.
        shared = store.share(*arguments.subjects, stop=arguments.stop)
    if arguments.json:
        output.json({"shared": shared})
        return
    output.say(f"Shared with the team from this machine: {', '.join(shared) or 'none'}.")
    if private := [one for one in _SUBJECTS if one not in shared]:
        output.say(f"Kept from it: {', '.join(private)}.")
    if arguments.subjects and not arguments.stop:
        output.say("`perdure index` reads the files that were passed over.")
