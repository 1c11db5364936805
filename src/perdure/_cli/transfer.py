"""`perdure export`, `import`, `migrate` and `share`."""

import os
import sys
import warnings
from argparse import ArgumentParser, Namespace

import perdure
from perdure._agents import capture
from perdure._base.paths import real_path
from perdure._cli import options, output
from perdure._core.privacy import SUBJECTS
from perdure._store import Store

_NAMED_LINES = 20
_OTHER_WAYS = (
    "`perdure index` reads documents, `perdure rescue` other tools' stores, and `perdure restore` a snapshot."
)


def export_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", default="-", metavar="FILE", help="where (default: standard output)"
    )
    parser.add_argument("--markdown", metavar="DIR", help="write sessions and memories as Markdown files")
    parser.add_argument("--to-chroma", metavar="DIR", help="write a new Chroma store")
    parser.epilog = """\
Markdown that goes into a repository holds only that project's records. Secrets in it are masked.

examples:
  perdure export all.jsonl.gz
  perdure export --markdown docs/memory
  perdure export --to-chroma ./chroma_db"""


def export_command(arguments: Namespace) -> int:
    if arguments.to_chroma is not None:
        from perdure._cli.rescue import export_to_chroma

        return export_to_chroma(arguments)
    if arguments.markdown is not None:
        _export_markdown(arguments)
        return 0
    to_stdout = arguments.file == "-"
    if to_stdout and arguments.json:
        raise perdure.InvalidInput(
            "With --json, standard output holds the report. Name a file for the export."
        )
    with perdure.open(arguments.store) as store:
        count = store.export(sys.stdout.buffer if to_stdout else arguments.file)
    if arguments.json:
        output.json({"records": count})
    elif not to_stdout:
        output.say(f"Exported {output.format_count(count, 'record')} to {arguments.file}.")
    return 0


def _export_markdown(arguments: Namespace) -> None:
    if arguments.file != "-":
        raise perdure.InvalidInput("Name either a file or --markdown DIR, not both.")
    project = perdure.project_of(real_path(arguments.markdown))
    with perdure.open(arguments.store) as store:
        count = store.export_markdown(arguments.markdown)
    if arguments.json:
        output.json({"records": count, "project": project})
    else:
        scope = f", of {project}" if project else ""
        output.say(f"Exported {output.format_count(count, 'record')} to {arguments.markdown}{scope}.")


def import_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="JSON Lines, gzipped or not; - for standard input")
    options.add_no_embed(parser)
    parser.add_argument(
        "--forgotten", action="store_true", help="also the records that were forgotten or purged here"
    )
    parser.epilog = """\
A line needs only {"text": "..."} or {"vector": [...]}. A rejected line makes the exit code 1.

examples:
  perdure import all.jsonl.gz
  perdure export | perdure import - --store ~/copy"""


def import_command(arguments: Namespace) -> int:
    if arguments.file == "-":
        output.note_if_reading_keyboard()
    elif os.path.isdir(os.path.expanduser(arguments.file)):
        raise perdure.InvalidInput(f"{arguments.file} is a folder, not a file of JSON Lines. {_OTHER_WAYS}")
    source = sys.stdin.buffer if arguments.file == "-" else arguments.file
    with perdure.open(arguments.store) as store, output.progress_bar() as progress:
        warnings.simplefilter("ignore", perdure.Notice)  # The report has them.
        report = store.import_(
            source, embed=not arguments.no_embed, forgotten=arguments.forgotten, progress=progress
        )
    for warning in report.warnings:
        output.note(warning)
    if arguments.json:
        output.json(report)
    else:
        is_foreign = not (report.imported or report.unchanged or report.forgotten)
        named = report.rejected[: 1 if is_foreign else _NAMED_LINES]
        for line, reason in named:
            output.note(f"Line {line} was rejected. {reason}")
        if rest := len(report.rejected) - len(named):
            output.note(f"So {'was' if rest == 1 else 'were'} {rest:,} more; --json lists all.")
        if is_foreign and named:
            output.note(f"`import` reads JSON Lines. {_OTHER_WAYS}")
        counts = f"{report.imported:,} imported, {report.unchanged:,} unchanged"
        output.say(f"Records: {counts}, {len(report.rejected):,} rejected.")
        output.note_pending(report.pending)
    return 1 if report.rejected else 0


_NAMED_CONFLICTS = 20
_SUBJECTS = tuple(SUBJECTS.values())


def migrate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("destination", metavar="DEST", help="a postgresql:// URL, or a folder")
    parser.add_argument(
        "--share",
        action="append",
        choices=_SUBJECTS,
        metavar="WHAT",
        help=f"also share your {', '.join(_SUBJECTS)}, from now on; may be repeated",
    )
    parser.epilog = """\
The source is only read. Run it again to finish after an interruption, or to copy new records.
A record that differs in the destination is not overwritten, and the exit code is then 1.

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
        output.note(f"{len(report.conflicts) - _NAMED_CONFLICTS:,} more were not copied; --json lists all.")
    output.say(
        f"Verified {output.format_count(report.records, 'record')} in {report.destination}: "
        f"{report.copied:,} copied, {report.records - report.copied:,} there already.\n"
        "To use that store, set PERDURE_STORE to it and run `perdure setup` again."
    )
    output.note_pending(report.pending)
    return 1 if report.conflicts else 0


def share_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "subjects", nargs="*", metavar="WHAT", help=f"a record's id or path, or any of {', '.join(_SUBJECTS)}"
    )
    parser.add_argument("--stop", action="store_true", help="take a record back, or stop sharing a subject")
    options.add_collection(parser)
    parser.epilog = """\
By default all four subjects are private. Without arguments, this shows which are shared.
When a subject stops, what the team has of it stays.

examples:
  perdure share 6682b0
  perdure share 6682b0 --stop
  perdure share conversations"""


def share_command(arguments: Namespace) -> None:
    if arguments.stop and not arguments.subjects:
        raise perdure.InvalidInput(f"Name what to stop sharing: a record, or {', '.join(_SUBJECTS)}.")
    subjects = [one for one in arguments.subjects if one in _SUBJECTS]
    names = [one for one in arguments.subjects if one not in _SUBJECTS]
    with Store(arguments.store) as store:
        store.share()  # A folder store is refused before any name is looked up.
        ids = [_find_id(store, name, arguments.collection) for name in names]
        records = (
            store.share_records(*ids, stop=arguments.stop, collection=arguments.collection) if ids else []
        )
        if subjects:
            try:
                capture.drain(store)  # Capture pending events under the old setting.
            except perdure.StorageFailed:
                if not arguments.stop:  # Stopping needs no server. What waits is then captured in private.
                    raise
        shared = store.share(*subjects, stop=arguments.stop)
    if arguments.json:
        output.json({"shared": shared} | ({"records": records} if names else {}))
        return
    for record in records:
        outcome = "is private now" if record.private else "is shared with the team"
        output.say(f"{output.escape_line(record.id)} {outcome}.")
    if records and arguments.stop:
        output.note("The server's backups may still hold what it had, and colleagues may have read it.")
    if names and not subjects:
        return
    output.say(f"Shared with the team from this machine: {', '.join(shared) or 'none'}.")
    if private := [one for one in _SUBJECTS if one not in shared]:
        output.say(f"Private: {', '.join(private)}.")
    if subjects and not arguments.stop:
        output.say("`perdure index` also gives the team those that are in your roots already.")


def _find_id(store: Store, name: str, collection: str | None) -> str:
    try:
        return store.resolve(name, collection).id
    except perdure.NotFound as error:
        raise perdure.NotFound(f"{error} The subjects are {', '.join(_SUBJECTS)}.") from None
