"""`perdure rescue`."""

import gc
import shlex
import warnings
from argparse import ArgumentParser, Namespace

import perdure
from perdure._cli import options, output
from perdure._core.reports import Progress, RescueReport
from perdure._ext.rescue import run
from perdure._ext.rescue.formats import find_usual_stores

_EPILOG = """\
It reads Chroma 0.4 to 1.x, DuckDB, ChunkHound, Theo, mcp-memory-service, claude-mem, MemPalace,
LifeOS, thehook, basic-memory and the reference MCP memory server. The source is never changed.
It is safe to interrupt and to run again. The exit code is 1 if anything was lost.

examples:
  perdure rescue ./chroma_db --check
  perdure rescue ./chroma_db"""
_COUNTS = {
    "found": "found",
    "records": "rescued",
    "vectors": "vectors",
    "added": "new",
    "lost": "lost",
    "incomplete": "incomplete",
    "lost_vectors": "vectors lost",
    "skipped": "skipped",
}


def rescue_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="a file or folder (default: list some)")
    parser.add_argument(
        "--check", action="store_true", help="only report what is damaged and what can be recovered"
    )
    parser.add_argument("--into", metavar="C", help="put everything in this collection")
    parser.add_argument("--to-chroma", metavar="DIR", help="write a clean Chroma store instead of importing")
    options.add_no_embed(parser)
    parser.add_argument(
        "--plain", action="store_true", help="keep a known tool's Chroma collections as they are"
    )
    parser.add_argument(
        "--unverified",
        action="store_true",
        help="also import data that may be deleted, outdated or mismatched",
    )
    parser.epilog = _EPILOG


def rescue_command(arguments: Namespace) -> int:
    if arguments.to_chroma is not None and (arguments.check or arguments.into is not None):
        raise perdure.InvalidInput("--to-chroma cannot be combined with --check or --into. Remove one.")
    if arguments.source is None:
        if arguments.to_chroma or arguments.into:
            raise perdure.InvalidInput("Name the store to rescue. `perdure rescue` alone lists some.")
        _list_stores(arguments.json)
        return 0
    gc.set_threshold(100_000)  # Collections took 8% of the time on a large store.
    with output.progress_bar() as progress:
        report = _rescue(arguments, progress)
    if arguments.json:
        output.json(report)
    else:
        _show(report, arguments)
    return 1 if report.lost or (arguments.check and report.problems) else 0


def export_to_chroma(arguments: Namespace) -> int:
    if arguments.file != "-" or arguments.markdown is not None:
        raise perdure.InvalidInput("Name one place to export to: a file, --markdown or --to-chroma.")
    with perdure.open(arguments.store) as store, output.progress_bar() as progress:
        report = store.export_to_chroma(arguments.to_chroma, progress=progress)
    if arguments.json:
        output.json(report)
    else:
        for line in report.problems + report.warnings:
            output.note(line)
        output.say(f"Exported {output.format_count(report.records, 'record')} to {arguments.to_chroma}.")
    return 1 if report.lost else 0


def _rescue(arguments: Namespace, progress: Progress | None) -> RescueReport:
    source, unverified = arguments.source, arguments.unverified
    if arguments.check:
        return run.check(source, plain=arguments.plain, unverified=unverified, progress=progress)
    if arguments.to_chroma is not None:
        folder, embed = arguments.to_chroma, not arguments.no_embed
        return run.rescue_into_chroma(source, folder, embed=embed, unverified=unverified, progress=progress)
    with perdure.open(arguments.store) as store:
        warnings.simplefilter("ignore", perdure.Notice)  # The report has them.
        return store.rescue(
            source,
            into=arguments.into,
            embed=not arguments.no_embed,
            plain=arguments.plain,
            unverified=unverified,
            progress=progress,
        )


def _list_stores(as_json: bool) -> None:
    stores = find_usual_stores()
    if as_json:
        output.json({"stores": stores})
    elif not stores:
        output.say("There is no store in the usual places. Name one: perdure rescue PATH")
    for format, path in [] if as_json else stores:
        output.say(f"{format:<20}perdure rescue {output.escape_line(shlex.quote(path))}")


def _show(report: RescueReport, arguments: Namespace) -> None:
    rows = [
        [output.escape_line(row.name), *(f"{getattr(row, count):,}" for count in _COUNTS)]
        for row in report.collections
    ]
    table = [["collection", *_COUNTS.values()], *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *counts in table if rows else []:
        cells = (count.rjust(width) for count, width in zip(counts, widths[1:], strict=True))
        output.say("  ".join([name.ljust(widths[0]), *cells]))
    for heading, lines in (("Problems", report.problems), ("Warnings", report.warnings)):
        if lines:
            output.say("\n".join([f"\n{heading}:", *(f"- {output.escape_line(line)}" for line in lines)]))
    what = (
        f"{output.format_count(report.records, 'record')} and {output.format_count(report.vectors, 'vector')}"
    )
    verdict = "Keep the source, since not all of it came back." if report.lost else "Nothing was lost."
    if arguments.check:
        verdict = "Some of it is lost." if report.lost else "Nothing is lost."
        output.say(f"\nThis is a {report.format} store, from which {what} can be rescued. {verdict}")
    else:
        where = f" into {arguments.to_chroma}" if arguments.to_chroma else ""
        output.say(f"\nRescued {what} from {report.format}{where}. {verdict}")
    output.note_pending(report.pending)
