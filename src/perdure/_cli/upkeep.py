"""`perdure status` and `perdure compact`."""

from argparse import ArgumentParser, Namespace

import perdure
from perdure._cli import output


def status_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Pending passages are found by word, but not yet by meaning."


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
        *(("problem", problem) for problem in status.problems),
    ]
    for name, value in rows:
        print(output.styled(f"{name:<12}", "faint"), output.one_line(value))


def compact_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Space also comes back by itself, gradually. Writers wait while this runs."


def compact_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store:
        before = store.status().bytes
        store.compact()
        after = store.status().bytes
    if arguments.json:
        output.json({"bytes_before": before, "bytes": after})
    else:
        output.say(f"The store went from {output.size(before)} to {output.size(after)}.")
