"""`perdure search`."""

import os
import shutil
import sys
from argparse import ArgumentParser, Namespace

import perdure
from perdure._base.location import store_folder
from perdure._base.paths import is_whole_file
from perdure._base.session_parts import CONCLUSION_HEADING
from perdure._cli import options, output
from perdure._daemon.remote_search import search_in_daemon
from perdure._search.excerpt import Line, Marker, make_excerpt, make_marker

_LINES_PER_HIT = 3
_PIPE_WIDTH = 240


def search_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUERY", help='words or a question; "quotes" keep a phrase together')
    parser.add_argument("paths", nargs="*", metavar="PATH", help="index these first, and search only them")
    parser.add_argument("--limit", type=int, default=10, metavar="N", help="how many hits (default: 10)")
    modes = ("hybrid", "keyword", "semantic", "regex")
    parser.add_argument(
        "--mode",
        choices=modes,
        default="hybrid",
        metavar="MODE",
        help=f"{', '.join(modes)} (default: hybrid)",
    )
    parser.add_argument("--superseded", action="store_true", help="also memories that others have replaced")
    parser.add_argument("--explain", action="store_true", help="show what each rule added to each score")
    options.add_filters(parser)
    parser.epilog = """\
examples:
  perdure search "where do we retry failed uploads?" src
  perdure search landlord --kind note --since 2026-03 --until 2026-04
  perdure search --mode regex 'def \\w+_cache'"""


def search_command(arguments: Namespace) -> None:
    hits = _search(arguments)
    if arguments.json:
        output.json({"hits": hits, "pending": hits.pending, "notices": hits.notices})
        return
    mark = make_marker(arguments.query, regex=arguments.mode == "regex")
    if hits:
        shown = [
            _format_hit(hit, mark, arguments.mode) + (_format_score(hit) if arguments.explain else "")
            for hit in hits
        ]
        print(("\n" if arguments.mode == "regex" else "\n\n").join(shown))
    elif not arguments.paths and (location := _locate_empty_store(arguments.store)):
        output.note(
            f"The store in {location} is empty. Name a folder after the query, or run `perdure index FOLDER`."
        )
    else:
        output.note("Nothing was found.")
    sys.stdout.flush()
    if arguments.mode in ("hybrid", "semantic") and not hits.notices:
        output.note_pending(hits.pending)


def _search(arguments: Namespace) -> perdure.Hits:
    for word in arguments.paths:
        if word.isalnum() and not os.path.lexists(word):
            raise perdure.NotFound(
                f"There is no file or folder {word!r}. A query of several words goes in quotes."
            )
    filters = options.parse_filters(arguments)
    filters["paths"] = arguments.paths
    request = (arguments.query, arguments.limit, arguments.mode, arguments.collection)
    if not arguments.superseded:
        hits = search_in_daemon(store_folder(arguments.store), *request, **filters)
        if hits is not None:
            return hits
    with perdure.open(arguments.store) as store:
        return store.search(*request, superseded=arguments.superseded, **filters)


def _locate_empty_store(location: str | None) -> str | None:
    from perdure._store import Store

    with Store(location) as store:
        return None if store.count() else store.location


def _format_hit(hit: perdure.Hit, mark: Marker, mode: str) -> str:
    width = max(40, shutil.get_terminal_size().columns - 6) if sys.stdout.isatty() else _PIPE_WIDTH
    is_exchange = hit.kind == "session" and mode != "regex"
    lines = make_excerpt(hit, mark, lines=_LINES_PER_HIT * (1 + is_exchange), width=width)
    if len(lines) == 1 and mode != "regex":  # One long paragraph may use the space of several lines.
        lines = make_excerpt(hit, mark, lines=1, width=width * 2)
    is_file = is_whole_file(hit)
    where = output.colorize(output.format_path(hit.source or "") if is_file else hit.id, "path")
    if lines and (is_file or mode == "regex" or lines[0].number > 1):
        where += ":" + output.colorize(str(lines[0].number), "number")
    if mode == "regex":
        return f"{where}:" + "\n".join(map(_highlight, lines))
    name = (
        hit.heading if is_exchange and hit.heading.startswith(f"{CONCLUSION_HEADING} ") else hit.title or ""
    )
    about = [hit.heading] if is_file else [hit.kind, name, *(f"#{tag}" for tag in hit.tags)]
    if hit.private:
        about.insert(0, "private")
    if hit.memory:
        about += ["golden"] if hit.memory.golden else []
        newer = hit.memory.outdated_by
        about += [f"{'outdated by' if id in newer else 'contradicts'} {id}" for id in hit.memory.contradicts]
    if hit.later:
        about.insert(1, f"earlier: a later one on this is {hit.later}")
    if not is_file and hit.collection != "default":
        about.append(f"in {hit.collection}")
    label = output.colorize("  ".join(filter(None, about))[:width], "faint")
    return "\n".join([f"{where}  {label}".rstrip(), *(f"    {_highlight(line)}" for line in lines)])


def _format_score(hit: perdure.Hit) -> str:
    parts = ", ".join(f"{name} {amount:+.3f}" for name, amount in hit.reasons.items())
    return "\n    " + output.colorize(f"score {hit.score:.3f}: {parts}", "faint") if parts else ""


def _highlight(line: Line) -> str:
    pieces, position = [], 0
    for start, end in line.marks:
        pieces += [output.escape(line.text[position:start]), output.colorize(line.text[start:end], "match")]
        position = end
    return "".join([*pieces, output.escape(line.text[position:])])
