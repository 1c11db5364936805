"""The commands for records of any kind: get, list, forget, undo, collections and projects."""

import json
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress

import perdure
from perdure._base import limits, trust
from perdure._base.paths import is_whole_file
from perdure._base.serialization import to_json
from perdure._base.times import to_local
from perdure._base.validation import abbreviate, validate_count
from perdure._cli import options, output
from perdure._core import lookup
from perdure._store import Store

_Page = tuple[list[perdure.Record], int]
"""Some records, and how many match in all."""

_ALL = 2**62
_TERMINAL_LIMIT = 50
_GROUPS = {
    "golden": "the golden rules",
    "review": "those learnt, imported from a file, in conflict with another, or nominated as a golden rule",
}


def get_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "id", metavar="ID|PATH", help="an id, an id prefix, or a file; a :LINE after it is ignored"
    )
    options.add_collection(parser)
    parser.epilog = """\
examples:
  perdure get 6682b0
  perdure get ~/notes/flat.md --json"""


def get_command(arguments: Namespace) -> None:
    with Store(arguments.store) as store:
        record = _resolve_record(store, arguments.id, arguments.collection)
    assert record.updated
    if arguments.json:
        output.json(record)
        return
    about = {
        "id": record.id,
        "kind": record.kind,
        "collection": record.collection != "default" and record.collection,
        "title": record.title,
        "tags": ", ".join(record.tags),
        "source": not is_whole_file(record) and record.source,
        "written by": record.written_by,
        "private": record.private and "yes, the team does not see it",
        "project": record.project,
        "updated": f"{to_local(record.updated):%Y-%m-%d %H:%M}",
        "trust": record.kind == "memory" and _describe_trust(record),
        "relations": ", ".join(f"{type} {target}" for type, target in record.relations),
        "metadata": record.metadata and json.dumps(record.metadata, ensure_ascii=False),
        "vector": record.vector is not None and output.format_count(len(record.vector), "dimension"),
    }
    for name, value in about.items():
        if value:
            print(output.colorize(f"{name}: {value}", "faint"))
    if record.text:
        output.say("\n" + record.text.removesuffix("\n"))


def _resolve_record(store: Store, name: str, collection: str | None) -> perdure.Record:
    """Also accept NAME:LINE, which people copy from the output of `search`."""
    try:
        return store.resolve(name, collection)
    except perdure.NotFound:
        before, _, line = name.rpartition(":")
        if before and line.isdecimal():
            with suppress(perdure.NotFound):
                return store.resolve(before, collection)
        raise


def _describe_trust(memory: perdure.Record) -> str:
    rank = "golden rule" if memory.golden else f"confidence {trust.confidence(memory):.2f}"
    origin = {
        "person": "from a person",
        "agent": "from an agent",
        "file": "from a file, not approved",
        None: "",
    }
    parts = (memory.type, rank, f"importance {trust.importance(memory):g}", origin[memory.origin])
    return ", ".join(filter(None, parts))


def list_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", nargs="*", metavar="PATH", help="only the files below these")
    parser.add_argument(
        "--limit", type=int, metavar="N", help=f"only the first N (on a terminal: {_TERMINAL_LIMIT})"
    )
    parser.add_argument("--offset", type=int, default=0, metavar="N", help="leave out the first N")
    parser.add_argument("--newest", action="store_true", help="newest first, instead of in the order stored")
    options.add_filters(parser)
    memories = parser.add_argument_group("only memories, newest first")
    memories.add_argument("--type", metavar="T", help=f"of this type: {', '.join(trust.TYPES)}")
    group = memories.add_mutually_exclusive_group()
    for name, help in _GROUPS.items():
        group.add_argument(f"--{name}", dest="group", action="store_const", const=name, help=help)
    parser.epilog = """\
examples:
  perdure list --kind memory --newest
  perdure list --golden
  perdure list ~/notes --since 7d
  perdure list --collection papers --where '{"year": 2024}' --json"""


def list_command(arguments: Namespace) -> None:
    filters = options.parse_filters(arguments)
    filters["paths"] = arguments.paths
    limit = arguments.limit
    if limit is None and sys.stdout.isatty() and not arguments.json:
        limit = _TERMINAL_LIMIT
    with Store(arguments.store) as store:
        page = _list_memories if arguments.type or arguments.group else _list_records
        records, total = page(store, arguments, limit, filters)
        for notice in store.describe_missing() if page is _list_memories else ():
            output.note(notice)
        is_empty = not total and not store.count() and not store.describe_missing()
    if arguments.json:
        output.json({"records": records, "total": total})
        return
    for record in records:
        assert record.updated
        summary = output.summarize(record.title or record.text)
        name = output.colorize(
            output.format_path(record.source or "") if is_whole_file(record) else record.id, "path"
        )
        about = output.colorize(f"{to_local(record.updated):%Y-%m-%d} {record.kind:<7}", "faint")
        mark = output.colorize(" private ", "faint") if record.private else ""
        print(about, name, mark, output.escape_line(summary))
    sys.stdout.flush()
    if is_empty:
        output.note_empty_store(store.location)
    elif not total:
        output.note("No record matches.")
    elif total > len(records):
        output.note(f"These are {len(records):,} of {total:,}. --limit shows more, and --newest the latest.")


def _list_records(store: Store, arguments: Namespace, limit: int | None, filters: lookup.Filters) -> _Page:
    records = store.records(
        arguments.collection, limit=limit, offset=arguments.offset, newest_first=arguments.newest, **filters
    )
    is_all = limit is None and not arguments.offset
    return records, len(records) if is_all else store.count(arguments.collection, **filters)


def _list_memories(store: Store, arguments: Namespace, limit: int | None, filters: lookup.Filters) -> _Page:

    if arguments.kind and "memory" not in arguments.kind:
        raise perdure.InvalidInput("--type, --golden and --review list memories. Leave out --kind.")
    page = store.browser.list_memories(
        store.build_filter(arguments.collection, **filters),
        _ALL if limit is None else validate_count(limit, "The limit", _ALL, least=0),
        validate_count(arguments.offset, "The offset", _ALL, least=0),
        type=arguments.type,
        group=arguments.group,
    )
    return [shown.memory for shown in page.memories], page.total


def forget_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID|PATH", help="ids, id prefixes, files or folders")
    options.add_collection(parser)
    parser.add_argument("--force", action="store_true", help="also forget a golden rule")
    parser.add_argument(
        "--purge",
        action="store_true",
        help="also erase its bytes from the store's files and snapshots, permanently",
    )
    parser.epilog = """\
Files stay on disk, and later scans skip them. `perdure undo` reverses it.

examples:
  perdure forget 6682b0
  perdure forget ~/notes/diary
  perdure forget 6682b0 --purge"""


def forget_command(arguments: Namespace) -> None:
    if arguments.purge:
        _purge(arguments)
        return
    with Store(arguments.store) as store:
        targets = [store.resolve_target(name, arguments.collection) for name in arguments.ids]
        count = store.forget(*targets, collection=arguments.collection, force=arguments.force)
    if arguments.json:
        output.json({"forgotten": count})
    else:
        output.say(
            f"Forgot {output.format_count(count, 'record')}. `perdure undo` with the same name reverses it."
        )


def _purge(arguments: Namespace) -> None:
    with Store(arguments.store) as store:
        targets = [store.resolve_target(name, arguments.collection, forgotten=True) for name in arguments.ids]
        if arguments.force:
            store.forget(*targets, collection=arguments.collection, force=True)
        report = store.purge(*targets, collection=arguments.collection)
    if arguments.json:
        output.json(report)
        return
    output.say(f"Erased {output.format_count(report.forgotten, 'record')} from the store.")
    for copy in report.remaining:
        output.note(f"A copy may remain in {copy}")


def undo_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID|PATH", help="an id, an id prefix, a file or a folder")
    options.add_collection(parser)
    parser.add_argument("--redo", action="store_true", help="bring back what the last undo replaced")
    parser.epilog = f"""\
Each run goes one version further back: up to {limits.UNDO_VERSIONS}, for {limits.UNDO_DAYS} days.
What it replaces is kept for --redo.

examples:
  perdure undo 6682b0
  perdure undo 6682b0 --redo
  perdure undo ~/notes/diary"""


def undo_command(arguments: Namespace) -> None:
    with Store(arguments.store) as store:
        replaced = None
        if arguments.redo:
            replaced = store.resolve(arguments.id, arguments.collection)
            if not (count := store.redo(replaced.id, collection=replaced.collection)):
                raise perdure.NotFound(
                    f"There is nothing to redo for {replaced.id}. `perdure undo` goes to earlier versions."
                )
        else:
            with suppress(perdure.NotFound, perdure.InvalidInput):  # It may be forgotten, or a folder.
                replaced = store.resolve(arguments.id, arguments.collection)
            count = _undo(store, arguments.id, arguments.collection)
        if replaced and store.get(replaced.id, replaced.collection) == replaced:
            replaced = None
    if arguments.json:
        output.json({"restored": count} | ({"replaced": replaced} if replaced else {}))
        return
    output.say(f"Restored {output.format_count(count, 'record')}.")
    if replaced and replaced.text:
        command = "perdure undo" if arguments.redo else "perdure undo --redo"
        output.say(f"It replaces this text, which `{command}` brings back:\n\n{replaced.text}")


def _undo(store: Store, name: str, collection: str | None) -> int:
    target: lookup.Path = name
    with suppress(perdure.NotFound):
        target = store.resolve_target(name, collection, forgotten=True)
    count = store.undo(target, collection=collection)
    if not count and isinstance(target, str):
        raise perdure.NotFound(
            f"There is nothing to undo for {abbreviate(name)}. What is revised or forgotten can be "
            f"brought back for {limits.UNDO_DAYS} days."
        )
    return count


def collections_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--remove", metavar="C", help="delete it with its records and roots, permanently")
    parser.add_argument("--force", action="store_true", help="with --remove: even if it holds records")
    parser.epilog = """\
A collection is made by the first `index`, `remember` or `import` that names it.

examples:
  perdure collections
  perdure collections --remove drafts --force"""


def collections_command(arguments: Namespace) -> None:
    name, removed = arguments.remove, 0
    with Store(arguments.store) as store:
        if name is not None:
            if (removed := store.count(name)) and not arguments.force:
                raise perdure.NotAllowed(
                    f"{name} holds {output.format_count(removed, 'record')}, and `undo` cannot bring a "
                    "collection back. Add --force to remove it."
                )
            store.drop_collection(name)
        listed = [(one, store.count(one.name)) for one in store.collections()]
    if arguments.json:
        collections = [to_json(one) | {"records": count} for one, count in listed]
        output.json({"collections": collections, "removed": removed})
    elif name is not None:
        output.say(f"Removed {name}, with {output.format_count(removed, 'record')}.")
    elif not listed:
        output.note_empty_store(store.location)
    else:
        for one, count in listed:
            about = output.format_count(count, "record")
            about += (
                f", {output.format_count(one.dimension, 'dimension')}, {one.distance}"
                if one.dimension
                else ""
            )
            about += ", open to Chroma's clients" if one.chroma else ""
            print(output.colorize(one.name, "path"), output.colorize(about, "faint"), sep="  ")


def projects_arguments(parser: ArgumentParser) -> None:
    change = parser.add_mutually_exclusive_group()
    change.add_argument(
        "--link", nargs=2, metavar=("NAME", "FOLDER"), help="make NAME an alias of that project"
    )
    change.add_argument("--unlink", metavar="NAME", help="make an alias a separate project again")
    parser.epilog = """\
A project keeps its records when its remote changes or its folder moves. Link a name if perdure could not see
that happen, as after a new clone, or if a short name could mean several projects.

examples:
  perdure projects
  perdure projects --link billing ~/src/billing
  perdure projects --unlink github.com/acme/template"""


def projects_command(arguments: Namespace) -> None:
    with Store(arguments.store) as store:
        if arguments.link:
            store.projects.link(arguments.link[0], options.resolve_project(arguments.link[1]) or "")
        elif arguments.unlink is not None:
            store.projects.unlink(arguments.unlink)
        found = store.projects.list()
    if arguments.json:
        output.json({"projects": found})
        return
    if not found:
        output.note("No record belongs to a project yet.")
    for name, aliases in found:
        also = output.colorize(f"  also {', '.join(aliases)}", "faint") if aliases else ""
        print(output.colorize(name, "path") + also)
