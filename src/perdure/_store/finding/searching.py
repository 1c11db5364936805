"""A search as the store offers it: with the files below its paths read first."""

from perdure._base import words
from perdure._base.errors import Busy
from perdure._base.filters import Selection
from perdure._base.records import Hits
from perdure._search import search as engine
from perdure._search.meaning import Meaning
from perdure._storage.protocol import Storage
from perdure._store import lookup

# How long a search spends on new files below its paths before it answers from what it has.
_READ_SECONDS = 3.0
_EMBED_SECONDS = 2.5


def search(
    storage: Storage,
    meaning: Meaning,
    query: str,
    selection: Selection,
    limit: int,
    mode: engine.Mode,
    superseded: bool,
) -> Hits:
    engine.check_request(query, limit, mode)
    limit = int(limit)  # One of numpy's could overflow.
    unread, notices = 0, list[str]()
    seconds = None
    if selection.paths:
        unread, notices = _read_changes(storage, query, selection.paths, mode)
        seconds = 0 if unread else _EMBED_SECONDS  # Given none, it still embeds the likeliest passages.
    hits = engine.search(
        storage,
        meaning,
        query,
        selection,
        limit=limit,
        mode=mode,
        superseded=superseded,
        embed_seconds=seconds,
    )
    if not hits:
        with storage.read() as reader:
            notices += lookup.unknown_collection(reader, selection.collection)
    if mode == "regex" and r"\b" in query and not query.isascii():
        notices.append(
            r"\b knows only ASCII letters, so matches may be missing. Write (^|\W) and (\W|$) instead."
        )
    hits.pending += unread
    hits.notices += notices
    return hits


def _read_changes(
    storage: Storage, query: str, paths: tuple[str, ...], mode: engine.Mode
) -> tuple[int, list[str]]:
    """Return how many files there was no time for, and notices."""
    from perdure._store.files.indexing import Scan

    try:
        report = (
            Scan(storage).for_search(words.terms(query), _READ_SECONDS, ranked=mode != "regex").run(paths)
        )
    except Busy as error:
        return 0, [f"Changed files were not read. {error}"]
    notices = [f"{path} was skipped: {reason}." for path, reason in report.skipped if path in paths]
    if report.pending:
        notices.append(
            f"{report.pending:,} files are not read yet. `perdure index` with the path reads them."
        )
    return report.pending, notices
