"""The steps of a search: index changed files, embed the query and the backlog, then find the hits."""

from typing import TYPE_CHECKING

from perdure._base import words
from perdure._base.errors import Busy, Damaged, ModelUnavailable, StorageFailed
from perdure._base.filters import Filter
from perdure._base.records import Hits, Vector
from perdure._core import agent_view, lookup, roots, search_cache
from perdure._core.admission import IS_COPY
from perdure._search import ranking
from perdure._search import search as engine
from perdure._storage.protocol import Storage

if TYPE_CHECKING:
    from perdure._embed.service import EmbeddingService

# How long a search spends on new files below its paths before it answers from what it has.
_READ_SECONDS = 3.0
_EMBED_SECONDS = 2.5
_ATTEMPTS = 3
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
    local_paths: tuple[str, ...] = ()
    if storage.machine and selection.paths:
        with storage.read() as reader:
            local_paths = tuple(path for path in selection.paths if not search_cache.is_shared(reader, path))
    shared_paths = tuple(path for path in selection.paths if path not in local_paths)
    hits = job.run(storage, embeddings, selection, shared_paths)
    if local_paths:
        with search_cache.open_local(storage) as local:
            view = agent_view.wrap_like(storage, local)
            within = selection._replace(paths=local_paths)
            found = job.run(view, embeddings.share_with(local), within, local_paths, team=storage)
        read_here = {hit.source for hit in found}
        merged = [*found, *(hit for hit in hits if hit.source not in read_here)]
        found[:] = sorted(merged, key=lambda hit: -hit.score)[:limit]
        hits = found
    if not hits:
        with storage.read() as reader:
            hits.notices += lookup.describe_unknown_collection(reader, selection.collection)
    if mode == "regex" and r"\b" in query and not query.isascii():
        hits.notices.append(
            r"\b knows only ASCII letters, so matches may be missing. Write (^|\W) and (\W|$) instead."
        )
    return hits


def embed_query(storage: Storage, embeddings: "EmbeddingService", query: str) -> Vector | None:
    """Return None, without loading the model, if the store has no passages to compare the vector with."""
    with storage.read() as reader:
        if not reader.pending() and reader.model() is None:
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
    hits = Hits()
    if embeddings and mode in ("hybrid", "semantic") and words.extract_terms(query):
        try:
            if vector is None:
                vector = embed_query(storage, embeddings, query)
            if vector is not None:
                _embed_pending(storage, embeddings, query, selection, embed_seconds)
        except ModelUnavailable as error:
            if mode == "semantic":
                raise
            vector = None
            hits.notices.append(f"Searched by keyword only. {error}")
    else:
        vector = None
    with storage.read() as reader:
        hits.pending = reader.pending()
        if embeddings and vector is not None:
            hits.notices += embeddings.check_model(reader)
        hits += engine.find_hits(
            reader,
            query,
            selection,
            limit=limit,
            mode=mode,
            superseded=superseded,
            vector=vector,
            plain=embeddings is None,
        )
    return hits


def _embed_pending(
    storage: Storage, embeddings: "EmbeddingService", query: str, selection: Filter, seconds: float
) -> None:
    with storage.read() as reader:
        if not (pending := reader.pending()):
            return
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
        team: Storage | None = None,
    ) -> Hits:
        """Read the changes below `paths`, then search. No hit quotes a file there that has changed since."""
        unread, notices = self._read_changes(storage, paths, team) if paths else (0, [])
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
            if not outdated or attempt == _ATTEMPTS or not _refresh(storage, outdated, paths, team):
                break
            refreshed |= outdated
        if outdated:
            hits[:] = [hit for hit in hits if hit.source not in outdated]
            notices.append(
                f"{len(outdated):,} files have changed and were left out. `perdure index` reads them."
            )
        agent_view.redact_hits(storage, hits)
        hits.pending += unread
        hits.notices += notices
        return hits

    def _read_changes(
        self, storage: Storage, paths: tuple[str, ...], team: Storage | None
    ) -> tuple[int, list[str]]:
        """Index changed files. Return the number left unread for lack of time, and any notices."""
        from perdure._core.indexer import Scan

        scan = Scan(storage, team=team)
        try:
            terms = words.extract_terms(self._query)
            report = scan.for_search(terms, _READ_SECONDS, ranked=self._mode != "regex").run(paths)
        except Busy as error:
            return 0, [f"Changed files were not read. {error}"]
        notices = [f"{path} was skipped: {reason}." for path, reason in report.skipped if path in paths]
        if copies := sum(reason == IS_COPY for path, reason in report.skipped if path not in paths):
            notices.append(
                f"{copies:,} files were left out: each has the text of a forgotten file. "
                "`perdure undo` with the path reads them."
            )
        if report.pending:
            step = "Each search reads more" if team else "`perdure index` with the path reads them"
            notices.append(f"{report.pending:,} files are not read yet. {step}.")
        return report.pending, notices


def _refresh(storage: Storage, files: set[str], named: tuple[str, ...], team: Storage | None) -> bool:
    """Read the files again, and drop those that are gone or ignored. Return False if the store is busy."""
    from perdure._core.indexer import Scan
    from perdure._ingest import discover

    storage = agent_view.unwrap(storage)
    present = {path for path in files if discover.read_stamp(path)}
    wanted = [path for path in present if roots.find_deepest(named, path) or not discover.is_excluded(path)]
    try:
        roots.drop_files(storage, dict.fromkeys(files.difference(wanted)), wait=0)
        if wanted:
            scan = Scan(storage, team=team and agent_view.unwrap(team))
            scan.for_search((), _READ_SECONDS, ranked=False).run(wanted)
    except Damaged:
        raise
    except (Busy, StorageFailed):
        return False
    return True
