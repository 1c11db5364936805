"""The commands for single records: remember, get, list, forget and undo."""

import json
import sys
from argparse import ArgumentParser, Namespace

import perdure
from perdure._base import limits
from perdure._cli import options, output

_LISTED = 50
_SUMMARY_CHARACTERS = 80


def remember_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="what to remember, or - to read it from standard input")
    parser.add_argument("--tag", action="append", metavar="T", help="a tag; may be repeated")
    parser.add_argument("--id", help="the whole id to save it under; an existing memory is revised")
    options.add_collection(parser, "the collection to keep it in")
    parser.epilog = 'example:\n  perdure remember "Deploys wait for the nightly backup." --tag ops'


def remember_command(arguments: Namespace) -> None:
    text = _standard_input() if arguments.text == "-" else arguments.text
    with perdure.open(arguments.store) as store:
        memory = store.remember(text, tags=arguments.tag, id=arguments.id, collection=arguments.collection)
    if arguments.json:
        output.json(memory)
    else:
        output.say(f"Remembered {memory.id}")


def _standard_input() -> str:
    from perdure._sources.decoding import decode
    from perdure._sources.reading import Unreadable

    most = 4 * limits.TEXT_CHARACTERS
    data = sys.stdin.buffer.read(most + 1)
    if len(data) > most:
        raise perdure.InvalidInput(f"The text is over the limit of {limits.TEXT_CHARACTERS:,} characters.")
    try:
        text, warnings = decode(data)
    except Unreadable as problem:
        raise perdure.InvalidInput(
            f"Standard input is not text ({problem}). Give text to remember."
        ) from None
    for warning in warnings:
        output.note(f"Standard input: {warning}")
    return text.removesuffix("\n")


def get_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="an id, the start of one, or a file's path")
    options.add_collection(parser)


def get_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store:
        record = store.get(arguments.id, arguments.collection, loose=True)
    assert record and record.updated
    if arguments.json:
        output.json(record)
        return
    about = {
        "id": record.id,
        "kind": record.kind,
        "collection": record.collection != "default" and record.collection,
        "title": record.title,
        "tags": ", ".join(record.tags),
        "source": record.source != record.id and record.source,
        "project": record.project,
        "updated": f"{record.updated.astimezone():%Y-%m-%d %H:%M}",
        "metadata": record.metadata and json.dumps(record.metadata, ensure_ascii=False),
        "vector": record.vector is not None and output.counted(len(record.vector), "dimension"),
    }
    for name, value in about.items():
        if value:
            print(output.styled(f"{name}: {value}", "faint"))
    if record.text:
        output.say("\n" + record.text.removesuffix("\n"))


def list_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="only the files below these")
    parser.add_argument("--limit", type=int, metavar="N", help=f"only the first N (on a terminal: {_LISTED})")
    parser.add_argument("--newest", action="store_true", help="newest first, instead of in the order stored")
    options.add_filters(parser)


def list_command(arguments: Namespace) -> None:
    filters = options.filters(arguments)
    filters["paths"] = arguments.paths
    limit = arguments.limit
    if limit is None and sys.stdout.isatty() and not arguments.json:
        limit = _LISTED
    with perdure.open(arguments.store) as store:
        records = store.records(arguments.collection, limit=limit, newest_first=arguments.newest, **filters)
        total = len(records) if limit is None else store.count(arguments.collection, **filters)
    if arguments.json:
        output.json({"records": records, "total": total})
        return
    for record in records:
        assert record.updated
        summary = " ".join((record.title or record.text or "")[:1000].split())[:_SUMMARY_CHARACTERS]
        name = output.styled(output.place(record.id) if record.id == record.source else record.id, "place")
        about = output.styled(f"{record.updated.astimezone():%Y-%m-%d} {record.kind:<7}", "faint")
        print(about, name, "", output.one_line(summary))
    sys.stdout.flush()
    if not total:
        output.note("No record matches.")
    elif total > len(records):
        output.note(f"These are {len(records):,} of {total:,}. --limit shows more, and --newest the latest.")


def forget_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID|PATH", help="ids, their starts, files or folders")
    options.add_collection(parser)
    parser.epilog = "Files stay on disk, and later scans pass over them. `perdure undo` reverses it."


def forget_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store:
        count = store.forget(*arguments.ids, collection=arguments.collection, loose=True)
    if arguments.json:
        output.json({"forgotten": count})
    else:
        output.say(
            f"Forgot {output.counted(count, 'record')}. `perdure undo` with the same name reverses it."
        )


def undo_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID|PATH", help="an id, the start of one, a file or a folder")
    options.add_collection(parser)
    parser.epilog = (
        f"Each run goes one version further back: up to {limits.UNDO_VERSIONS}, for {limits.UNDO_DAYS} days."
    )


def undo_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store:
        count = store.undo(arguments.id, collection=arguments.collection, loose=True)
    if arguments.json:
        output.json({"restored": count})
    else:
        output.say(f"Restored {output.counted(count, 'record')}.")
