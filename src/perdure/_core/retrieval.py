"""The steps of a search: index changed files, embed the query and the backlog, then find the hits."""

import functools
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from perdure._base import words
from perdure._base.errors import Busy, Damaged, ModelUnavailable, NotAllowed, StorageFailed
from perdure._base.filters import Filter
from perdure._base.git import project_of
from perdure._base.paths import is_within
from perdure._base.records import DEFAULT_COLLECTION, Hit, Hits, Vector
from perdure._base.validation import KINDS
from perdure._core import agent_view, checkouts, lookup, muting, roots, search_cache, worktrees, writes
from perdure._core.admission import IS_COPY
from perdure._search import commit_hits, ranking
from perdure._search import search as engine
from perdure._storage import halves
from perdure._storage.protocol import Storage, Unreachable

if TYPE_CHECKING:
    from perdure._embed.service import EmbeddingService

# How long a search spends on new files below its paths before it answers from what it has.
_READ_SECONDS = 3.0
_EMBED_SECONDS = 2.5
_ATTEMPTS = 3
_MAX_FETCHED = 500
# A search first embeds a backlog of up to this size. A larger one would slow every search and still remain.
_SMALL_BACKLOG = 1000
_SMALL_BACKLOG_SECONDS = 1.5


def search(
    storage: Storage,
    embeddings: "EmbeddingService",
    query: str,
    selection: Filter,
    limit: int,
    mode: engine.Mode,
    superseded: bool,
) -> Hits:
    engine.check_request(query, limit, mode)
    job = _Search(query, int(limit), mode, superseded)  # One of numpy's integers could overflow.
    own, notices = _find_unindexed_checkout(storage, selection)
    hits = job.run(storage, embeddings, selection, selection.paths or own)
    hits.notices += notices
    if not hits:
        with storage.read() as reader:
            hits.notices += lookup.describe_unknown_collection(reader, selection.collection)
    if mode == "regex" and r"\b" in query and not query.isascii():
        hits.notices.append(
            r"\b knows only ASCII letters, so matches may be missing. Write (^|\W) and (\W|$) instead."
        )
    return hits


def _find_unindexed_checkout(storage: Storage, selection: Filter) -> tuple[tuple[str, ...], list[str]]:
    """Return the agent's checkout, if the search covers its files and no scan reads them, and any notices."""
    access = agent_view.get_access(storage)
    if not (access and (top := access.checkout)) or selection.paths:
        return (), []
    if (
        selection.collection not in (None, DEFAULT_COLLECTION)
        or (selection.kinds and {"code", "note"}.isdisjoint(selection.kinds))
        or (selection.projects and project_of(top) not in selection.projects)
    ):
        return (), []
    with storage.read() as reader:
        if any(search_cache.is_shared(reader, path) for path in (top, access.folder or top)):
            return (), []
    if reason := search_cache.find_reason_not_to_read(storage, top):
        return (), [f"The files of {top} were not read: {reason}."]
    return (top,), []


def refresh_own_file(storage: Storage, path: str) -> None:
    """Read a file of the agent's checkout as a search would, so that `get` gives it as it is now."""
    from perdure._ingest import discover

    access = agent_view.get_access(storage)
    if not (access and access.checkout and os.path.isfile(path) and is_within(path, access.checkout)):
        return
    if search_cache.find_reason_not_to_read(storage, access.checkout) or not search_cache.is_scanned(
        path, access.checkout
    ):
        return
    with storage.read() as reader:
        known = roots.read_file(reader, path)
    if not ((known and known.stamp == discover.read_stamp(path)) or _refresh(storage, {path}, (path,))):
        raise Busy(f"{path} has changed, and the store is too busy to read it. Try again.")


def embed_query(storage: Storage, embeddings: "EmbeddingService", query: str) -> Vector | None:
    """Return None, without loading the model, if the store has no passages to compare the vector with."""
    with storage.read() as reader:
        if not (reader.model() or reader.pending()):
            return None
    return embeddings.embedder_for_search().embed_query(query)


def search_stored(
    storage: Storage,
    embeddings: "EmbeddingService | None",
    query: str,
    selection: Filter,
    *,
    limit: int,
    mode: engine.Mode = "hybrid",
    superseded: bool = False,
    embed_seconds: float = 0,
    vector: Vector | None = None,
) -> Hits:
    """Search what is stored, without reading files. Without `embeddings`, rank by plain BM25.

    Pass the `vector` from `embed_query` to search several times with one query. The pending passages that
    match best are always embedded first, and more of them for up to `embed_seconds`.
    """
    find = functools.partial(_find_hits, storage, embeddings, query, selection, limit, mode, superseded)
    if not (embeddings and mode in ("hybrid", "semantic") and words.extract_terms(query)):
        return find(None)
    with storage.read() as reader:
        model, pending = reader.model(), reader.pending()
    if vector is None and not (model or pending):
        return find(None)
    try:
        get_vector = embeddings.start_query(query) if vector is None else lambda: vector
        if pending:
            _embed_pending(storage, embeddings, query, selection, pending, embed_seconds)
        return find(get_vector)
    except ModelUnavailable as error:
        if mode == "semantic":
            raise
        hits = find(None)
        hits.notices.insert(0, f"Searched by keyword only. {error}")
        return hits


def _find_hits(
    storage: Storage,
    embeddings: "EmbeddingService | None",
    query: str,
    selection: Filter,
    limit: int,
    mode: engine.Mode,
    superseded: bool,
    get_vector: Callable[[], Vector] | None,
) -> Hits:
    hits = Hits()
    with storage.read() as reader:
        hits.pending = reader.pending()
        if embeddings and get_vector:
            hits.notices += embeddings.check_model(reader)
        access = agent_view.get_access(storage)
        checkout = access and access.checkout
        mutes = muting.Mutes(reader) if access else None
        unapproved: set[str] = set()
        search_engine = functools.partial(
            engine.find_hits,
            reader,
            query,
            mode=mode,
            superseded=superseded,
            get_vector=get_vector,
            plain=embeddings is None,
        )

        def find(within: Filter) -> list[Hit]:
            """Other checkouts repeat each hit, so ask for more until enough are left."""
            count = limit
            while True:
                found = search_engine(within, limit=count)
                current = halves.keep_current(reader, found, superseded=superseded)
                if checkout:
                    kept = checkouts.keep_own_checkout(reader, current, checkout, selection.paths)
                else:
                    kept = current if len(selection.paths) > 1 else checkouts.drop_copies(current)
                if reader.machine and len(selection.paths) <= 1:
                    kept = checkouts.drop_colleagues_copies(kept)
                if mutes:
                    waiting = {hit.id for hit in kept if hit.memory and hit.memory.origin == "file"}
                    unapproved.update(waiting.intersection(hit.id for hit in kept[:limit]))
                    kept = mutes.keep_unmuted([hit for hit in kept if hit.id not in waiting])
                if len(kept) >= limit or len(found) < count or count >= max(_MAX_FETCHED, 2 * limit):
                    return kept[:limit]
                count *= 4

        hits += find(selection)
        other_kinds = tuple(kind for kind in selection.kinds or KINDS if kind != "commit")
        if other_kinds and (commits := [hit for hit in hits if hit.kind == "commit"]):
            others = find(selection._replace(kinds=other_kinds))
            hits[:] = commit_hits.merge(query, others, commits, limit, ranked=mode != "regex")
        hits.notices += halves.describe_missing(reader)
    if unapproved:
        hits.notices.append(f"Memories that wait for the user's approval are left out: {len(unapproved):,}.")
    return hits


def _embed_pending(
    storage: Storage,
    embeddings: "EmbeddingService",
    query: str,
    selection: Filter,
    pending: int,
    seconds: float,
) -> None:
    if seconds and pending <= _SMALL_BACKLOG:  # After an upgrade or a restore, with no daemon to do this.
        try:
            next(writes.derive_stale(agent_view.unwrap(storage), wait=0), None)
        except Damaged:
            raise
        except (Busy, NotAllowed, StorageFailed):  # They stay pending, and the search says so.
            pass
    with storage.read() as reader:
        terms = ranking.select_rarest(reader, words.extract_terms(query))
        best = reader.matches(terms, selection).best(engine.CANDIDATES)
    embeddings.embed_for_search(selection, best, seconds if pending <= _SMALL_BACKLOG else 0)


class _Search:
    def __init__(self, query: str, limit: int, mode: engine.Mode, superseded: bool) -> None:
        self._query, self._limit, self._mode, self._superseded = query, limit, mode, superseded

    def run(
        self,
        storage: Storage,
        embeddings: "EmbeddingService",
        selection: Filter,
        paths: tuple[str, ...],
    ) -> Hits:
        """Read the changes below `paths`, then search. No hit quotes a file there that has changed since."""
        if agent_view.get_access(storage):
            with suppress(Busy, NotAllowed, Unreachable):  # Their hits are left out anyway.
                worktrees.drop_removed(storage, wait=0)
        unread, notices = self._read_changes(storage, paths, bool(selection.paths)) if paths else (0, [])
        seconds = _SMALL_BACKLOG_SECONDS if not paths else 0 if unread else _EMBED_SECONDS
        refreshed: set[str] = set()
        for attempt in range(1, _ATTEMPTS + 1):
            hits = search_stored(
                storage,
                embeddings,
                self._query,
                selection,
                limit=self._limit,
                mode=self._mode,
                superseded=self._superseded,
                embed_seconds=seconds,
            )
            with storage.read() as reader:
                outdated = search_cache.find_outdated(reader, hits, paths) - refreshed
            if not outdated or attempt == _ATTEMPTS or not _refresh(storage, outdated, paths):
                break
            refreshed |= outdated
        if outdated:
            hits[:] = [hit for hit in hits if hit.source not in outdated]
            notices.append(
                f"Changed or removed files were left out: {len(outdated):,}. `perdure index` updates them."
            )
        agent_view.redact_hits(storage, hits)
        hits.pending += unread
        hits.notices += notices
        return hits

    def _read_changes(
        self, storage: Storage, paths: tuple[str, ...], are_named: bool
    ) -> tuple[int, list[str]]:
        """Index changed files. Return the number left unread for lack of time, and any notices.

        If the caller did not name the paths, a full disk must not keep it from what is stored.
        """
        from perdure._core.indexer import ReadOnlyLogin, Scan

        scan = Scan(storage)
        try:
            terms = words.extract_terms(self._query)
            if access := agent_view.get_access(storage):
                worktrees.register(
                    storage, [path for path in paths if path == access.checkout], _READ_SECONDS
                )
            report = scan.for_search(terms, _READ_SECONDS, ranked=self._mode != "regex").run(paths)
        except Damaged:
            raise
        except Unreachable:  # The search itself says what is missing.
            return 0, []
        except (Busy, ReadOnlyLogin, StorageFailed) as error:
            if isinstance(error, StorageFailed) and are_named:
                raise
            return 0, [f"Changed files were not read. {error}"]
        notices = [f"{path} was skipped: {reason}." for path, reason in report.skipped if path in paths]
        if copies := sum(reason == IS_COPY for path, reason in report.skipped if path not in paths):
            notices.append(
                f"{copies:,} files were left out: each has the text of a forgotten file. "
                "`perdure undo` with the path reads them."
            )
        if report.pending:
            step = (
                "Each search reads more"
                if storage.machine or not are_named
                else "`perdure index` with the path reads them"
            )
            notices.append(f"{report.pending:,} files are not read yet. {step}.")
        return report.pending, notices


def _refresh(storage: Storage, files: set[str], named: tuple[str, ...]) -> bool:
    """Read the files again, and drop those that are gone or ignored. Return False if the store is busy."""
    from perdure._core.indexer import Scan
    from perdure._ingest import discover

    storage = agent_view.unwrap(storage)
    present = {path for path in files if discover.read_stamp(path)}
    wanted = [path for path in present if roots.find_deepest(named, path) or not discover.is_excluded(path)]
    try:
        roots.drop_anywhere(storage, files.difference(wanted), wait=0)
        if wanted:
            Scan(storage).for_search((), _READ_SECONDS, ranked=False).run(wanted)
    except Damaged:
        raise
    except (Busy, NotAllowed, StorageFailed):
        return False
    return True
