"""`perdure status`, `compact`, `check`, `repair`, `backup` and `restore`."""

from argparse import ArgumentParser, Namespace
from datetime import datetime

import perdure
from perdure._cli import output


def status_arguments(parser: ArgumentParser) -> None:
    parser.epilog = """\
Pending passages are found by word, but not yet by meaning.

examples:
  perdure status
  perdure status --store ~/work-memory --json"""


def status_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store:
        status = store.status()
    if arguments.json:
        output.json(status)
        return
    kinds = ", ".join(f"{kind} {count:,}" for kind, count in status.kinds.items())
    rows = [
        ("store", f"{status.store} ({output.format_size(status.bytes)})"),
        ("records", f"{status.records:,} ({kinds})" if kinds else "0"),
        (
            "collections",
            ", ".join(f"{name} {count:,}" for name, count in status.collections.items()) or "none",
        ),
        ("pending", output.format_count(status.pending, "passage")),
        ("model", status.model),
        *(_describe_team_store(status) if status.machine else _describe_local_store(status)),
        *([("indexes", output.format_size(status.index_bytes))] if status.index_bytes else []),
        (
            "backups",
            f"{output.format_size(status.backup_bytes)}, last snapshot {_format_time(status.last_snapshot)}",
        ),
        *([("second copy", status.second_copy)] if status.second_copy else []),
        *([("quarantine", output.format_size(status.quarantine_bytes))] if status.quarantine_bytes else []),
        *(("problem", problem) for problem in status.problems),
        *(("suggestion", suggestion) for suggestion in status.suggestions),
    ]
    for name, value in rows:
        print(output.colorize(f"{name:<12}", "faint"), output.escape_line(value))


def _describe_local_store(status: perdure.Status) -> list[tuple[str, str]]:
    return [
        (
            "wal",
            f"{output.format_size(status.wal_bytes)}, last checkpoint {_format_time(status.last_checkpoint)}",
        ),
        ("journal", output.format_size(status.journal_bytes)),
    ]


def _describe_team_store(status: perdure.Status) -> list[tuple[str, str]]:
    withheld = f"{', '.join(status.withheld)}; see `perdure share --help`" if status.withheld else "nothing"
    private = output.format_count(status.private_records, "record")
    return [("machine", status.machine or ""), ("private", private), ("not shared", withheld)]


def _format_time(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}" if moment else "not yet"


def compact_arguments(parser: ArgumentParser) -> None:
    parser.epilog = """\
Space is also freed automatically, over time. Writers wait while this runs.

examples:
  perdure compact"""


def compact_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store:
        before = store.status().bytes
        store.compact()
        after = store.status().bytes
    if arguments.json:
        output.json({"bytes_before": before, "bytes": after})
    else:
        output.say(f"The store went from {output.format_size(before)} to {output.format_size(after)}.")


_LOSSES_SHOWN = 50


def check_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--deep", action="store_true", help="also verify every database index and every snapshot"
    )
    parser.epilog = """\
The exit code is 1 if there is damage. Other processes can keep writing.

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
    holds = f"The store holds {output.format_count(report.records, 'record')}"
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
        output.note_pending(report.pending)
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
        output.say(f"Backed up {output.format_count(snapshot.records, 'record')} to {snapshot.path}")
        if snapshot.private_records:
            count = output.format_count(snapshot.private_records, "private record")
            output.say(f"Backed up {count} to {snapshot.private_path}")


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
    output.say(f"Restored {output.format_count(report.records, 'record')} from {report.path}")
    if report.replaced:
        output.say(f"What it replaced is kept, and can also be restored: {report.replaced}")
