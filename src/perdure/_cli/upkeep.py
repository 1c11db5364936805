"""`perdure status` and `perdure compact`."""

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
        ("store", f"{status.store} ({output.size(status.bytes)})"),
        ("records", f"{status.records:,} ({kinds})" if kinds else "0"),
        (
            "collections",
            ", ".join(f"{name} {count:,}" for name, count in status.collections.items()) or "none",
        ),
        ("pending", output.counted(status.pending, "passage")),
        ("model", status.model),
        *(_of_a_team(status) if status.machine else _of_a_folder(status)),
        ("backups", f"{output.size(status.backup_bytes)}, last snapshot {_when(status.last_snapshot)}"),
        *([("second copy", status.second_copy)] if status.second_copy else []),
        *([("quarantine", output.size(status.quarantine_bytes))] if status.quarantine_bytes else []),
        *(("problem", problem) for problem in status.problems),
    ]
    for name, value in rows:
        print(output.styled(f"{name:<12}", "faint"), output.one_line(value))


def _of_a_folder(status: perdure.Status) -> list[tuple[str, str]]:
    return [
        ("wal", f"{output.size(status.wal_bytes)}, last checkpoint {_when(status.last_checkpoint)}"),
        ("journal", output.size(status.journal_bytes)),
    ]


def _of_a_team(status: perdure.Status) -> list[tuple[str, str]]:
    withheld = f"{', '.join(status.withheld)}; see `perdure share --help`" if status.withheld else "nothing"
    return [("machine", status.machine or ""), ("not shared", withheld)]


def _when(moment: datetime | None) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}" if moment else "not yet"


def compact_arguments(parser: ArgumentParser) -> None:
    parser.epilog = """\
Space also comes back by itself, gradually. Writers wait while this runs.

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
        output.say(f"The store went from {output.size(before)} to {output.size(after)}.")
