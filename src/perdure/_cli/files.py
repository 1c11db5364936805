"""`perdure index` and `perdure roots`."""

import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections import defaultdict

import perdure
from perdure._cli import options, output
from perdure._core.reports import SkippedFile

_PATHS_PER_REASON = 3
_NO_ROOTS = "No folder is indexed yet. Add one with `perdure index FOLDER`."


def index_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="folders or files (default: every known root)"
    )
    options.add_collection(parser, "the collection to keep them in")
    options.add_no_embed(parser)
    parser.add_argument(
        "--rebuild", action="store_true", help="also rebuild all passages, indexes and vectors"
    )
    parser.epilog = """\
It is safe to interrupt: the next run continues where this one stopped.

examples:
  perdure index ~/notes ~/src/app
  perdure index ~/papers --collection papers --no-embed
  perdure index"""


def index_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store, output.progress_bar() as progress:
        warnings.simplefilter("ignore", perdure.Notice)  # The report has them.
        report = store.index(
            *arguments.paths,
            collection=arguments.collection,
            embed=not arguments.no_embed,
            rebuild=arguments.rebuild,
            progress=progress,
        )
        has_roots = bool(arguments.paths or store.roots())
    for warning in report.warnings:
        output.note(warning)
    if arguments.json:
        output.json(report)
        return
    _note_skipped(report.skipped)
    if has_roots:
        output.say(str(report))
        if arguments.no_embed:  # Otherwise a warning has said why some are pending.
            sys.stdout.flush()
            output.note_pending(report.pending)
    else:
        output.note(_NO_ROOTS if arguments.no_embed or report.pending else f"Nothing is pending. {_NO_ROOTS}")


def _note_skipped(skipped: list[SkippedFile]) -> None:
    by_reason = defaultdict(list)
    for path, reason in skipped:
        by_reason[reason].append(output.format_path(path))
    for reason, paths in by_reason.items():
        rest = len(paths) - _PATHS_PER_REASON
        more = f" and {rest:,} more (--json lists all)" if rest > 0 else ""
        output.note(f"Skipped {', '.join(paths[:_PATHS_PER_REASON])}{more}: {reason}")


def roots_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--remove", metavar="PATH", help="stop indexing it, and drop its files from the store"
    )
    parser.epilog = """\
examples:
  perdure roots
  perdure roots --remove ~/src/app"""


def roots_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store:
        removed = 0 if arguments.remove is None else store.remove_root(arguments.remove)
        roots = store.roots()
    if arguments.json:
        output.json({"roots": roots, "removed": removed})
    elif arguments.remove is not None:
        output.say(
            f"Removed {output.format_count(removed, 'file')} from the store. "
            "The files themselves are untouched."
        )
    elif not roots:
        output.note(_NO_ROOTS)
    else:
        for root in roots:
            about = output.format_count(root.files, "file")
            about += "" if root.collection == "default" else f", in {root.collection}"
            about += "" if root.available else ", unavailable"
            print(output.colorize(root.path, "path"), output.colorize(about, "faint"), sep="  ")
