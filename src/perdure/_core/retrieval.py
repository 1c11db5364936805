"""A search as the store offers it: with the files below its paths read first."""

from typing import TYPE_CHECKING

from perdure._base import words
from perdure._base.errors import Busy, Damaged, StorageFailed
from perdure._base.filters import Filter
from perdure._base.records import Hits
from perdure._core import agent_view, lookup, roots, search_cache
from perdure._core.admission import IS_COPY
from perdure._embed.service import EmbeddingService
from perdure._search import search as engine
from perdure._storage.protocol import Storage

if TYPE_CHECKING:
    from perdure._embed.embedder import Embedder

# How long a search spends on new files below its paths before it answers from what it has.
_READ_SECONDS = 3.0
_EMBED_SECONDS = 2.5
_ATTEMPTS = 3


def search(
    storage: Storage,
    meaning: EmbeddingService,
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
    hits = job.run(storage, meaning, selection, shared_paths)
    if local_paths:
        with search_cache.open_local(storage) as local:
            view = agent_view.like(storage, local)
            within = selection._replace(paths=local_paths)
            found = job.run(view, _BorrowedModel(local, meaning), within, local_paths, team=storage)
        read_here = {hit.source for hit in found}
        merged = [*found, *(hit for hit in hits if hit.source not in read_here)]
        found[:] = sorted(merged, key=lambda hit: -hit.score)[:limit]
        hits = found
    if not hits:
        with storage.read() as reader:
            hits.notices += lookup.unknown_collection(reader, selection.collection)
    if mode == "regex" and r"\b" in query and not query.isascii():
        hits.notices.append(
            r"\b knows only ASCII letters, so matches may be missing. Write (^|\W) and (\W|$) instead."
        )
    return hits


class _Search:
    def __init__(self, query: str, limit: int, mode: engine.Mode, superseded: bool) -> None:
        self._query, self._limit, self._mode, self._superseded = query, limit, mode, superseded

    def run(
        self,
        storage: Storage,
        meaning: EmbeddingService,
        selection: Filter,
        paths: tuple[str, ...],
        team: Storage | None = None,
    ) -> Hits:
        """Read the changes below `paths`, then search. No hit quotes a file there that has changed since."""
        unread, notices = self._read_changes(storage, paths, team) if paths else (0, [])
        seconds = None if not paths else 0 if unread else _EMBED_SECONDS  # 0 still embeds the likeliest.
        refreshed: set[str] = set()
        for attempt in range(1, _ATTEMPTS + 1):
            hits = engine.search(
                storage,
                meaning,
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
        """Return how many files there was no time for, and notices."""
        from perdure._core.indexer import Scan

        scan = Scan(storage, team=team)
        try:
            terms = words.terms(self._query)
            report = scan.for_search(terms, _READ_SECONDS, ranked=self._mode != "regex").run(paths)
        except Busy as error:
            return 0, [f"Changed files were not read. {error}"]
        notices = [f"{path} was skipped: {reason}." for path, reason in report.skipped if path in paths]
        if copies := sum(reason == IS_COPY for path, reason in report.skipped if path not in paths):
            notices.append(
                f"{copies:,} files were left out: each has the text of a forgotten file. `perdure undo` with the path reads them."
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
    present = {path for path in files if discover.stamp_of(path)}
    wanted = [path for path in present if roots.find_deepest(named, path) or not discover.is_left_out(path)]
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


class _BorrowedModel(EmbeddingService):
    """Embeds a team's local cache with the model that the team's store has loaded."""

    def __init__(self, storage: Storage, lender: EmbeddingService) -> None:
        super().__init__(storage, lender.model_name)
        self._lender = lender
        with storage.read() as reader:
            stored = reader.model()
        if stored and stored.name != lender.model_name:
            with storage.write() as writer:
                writer.reset_derived()

    def _load(self, patient: bool) -> "Embedder":
        return self._lender.embedder_for_search()
