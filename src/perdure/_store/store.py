"""The public face of a store. Each method checks its arguments and hands over to the module that does it.

Modules are imported where they are needed, so that a short command pays only for what it uses.
"""

import functools
import os
import warnings
from collections.abc import Iterable
from typing import IO, TYPE_CHECKING, Any, Unpack

from perdure._base import limits, words
from perdure._base.config import read_config
from perdure._base.errors import Busy, InvalidInput, ModelUnavailable, NotFound, Notice
from perdure._base.records import DEFAULT_COLLECTION, Collection, Distance, Hit, Hits, Record, Vector
from perdure._base.system import real_path
from perdure._base.validation import brief, checked_count, checked_name, checked_tags, checked_vector
from perdure._storage.protocol import Storage
from perdure._storage.sqlite.storage import SqliteStorage
from perdure._store import lookup, memories, saving
from perdure._store import roots as known
from perdure._store.lookup import Filters, Path
from perdure._store.reports import ImportReport, IndexReport, Progress, Status

if TYPE_CHECKING:
    from perdure._search.meaning import Meaning
    from perdure._search.search import Mode

# How long a search spends on new files below its paths before it answers from what it has.
_READ_SECONDS = 3.0
_EMBED_SECONDS = 2.5


def open(location: Path | None = None) -> "Store":
    """Open the store in a folder, creating it if need be. The default is $PERDURE_STORE, else ~/.perdure."""
    return Store(location)


def store_folder(location: Path | None) -> str:
    if location is None:
        location = os.environ.get("PERDURE_STORE") or "~/.perdure"
    if isinstance(location, str) and "://" in location:
        raise InvalidInput("A store is a folder, and this is a URL. Name a folder.")
    return real_path(location)


class Store:
    """Records that any number of threads and processes may read and write at once.

    A write is on disk when its method returns, and happens whole or not at all.
    """

    def __init__(self, location: Path | None = None) -> None:
        folder = store_folder(location)
        self._config = read_config(folder)
        self._storage: Storage = SqliteStorage(folder)

    def close(self) -> None:
        self._storage.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<perdure.Store {self._storage.folder}>"

    @functools.cached_property
    def _meaning(self) -> "Meaning":
        from perdure._search.meaning import Meaning

        return Meaning(self._storage, self._config.model)

    # Writing

    def remember(
        self,
        text: str,
        *,
        tags: Iterable[str] | None = None,
        id: str | None = None,
        collection: str | None = None,
        title: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> Record:
        """Save a memory. The same text twice is one memory; an existing `id` is revised."""
        memory = Record(
            id="" if id is None else checked_name(id, "The id"),
            text=text,
            collection=DEFAULT_COLLECTION if collection is None else collection,
            kind="memory",
            title=title,
            tags=checked_tags(tags or ()),
            metadata={} if metadata is None else metadata,
            origin="person",
        )
        return memories.remember(self._storage, memory, any_collection=collection is None)

    def put(self, records: Iterable[Record]) -> list[str]:
        """Insert or replace whole records, all or none, and return their ids. Collections are created."""
        return saving.put(self._storage, records)

    def forget(self, *ids: Path, collection: str | None = None, loose: bool = False) -> int:
        """Remove records, and return how many there were. A `pathlib.Path` means all the files below it.

        With `loose`, a string may also be a path or the start of an id, and it is an error if it is none.
        """
        from perdure._store import forgetting

        return forgetting.forget(self._storage, ids, collection, loose=loose)

    def undo(self, id: Path, *, collection: str | None = None, loose: bool = False) -> int:
        """Bring back what was last revised or forgotten under an id, and return how many records came."""
        from perdure._store import forgetting

        return forgetting.undo(self._storage, id, collection, loose=loose)

    # Reading

    def get(self, id: str, collection: str | None = None, *, loose: bool = False) -> Record | None:
        """The record with this id, in any collection unless one is named. `loose` is as in `forget`."""
        with self._storage.read() as reader:
            address = (lookup.resolve if loose else lookup.exact)(reader, id, collection)
            return reader.get(address.collection, [address.id])[address.id] if address else None

    def records(
        self,
        collection: str | None = None,
        *,
        limit: int | None = None,
        offset: int = 0,
        newest_first: bool = False,
        **filters: Unpack[Filters],
    ) -> list[Record]:
        """The records that pass the filters, in the order in which they were first stored."""
        selection = lookup.selection(collection, filters)
        checked_count(0 if limit is None else limit, "The limit", 2**62, least=0)
        checked_count(offset, "The offset", 2**62, least=0)
        with self._storage.read() as reader:
            _say(lookup.unknown_collection(reader, collection))
            return list(reader.records(selection, limit=limit, offset=offset, newest_first=newest_first))

    def count(self, collection: str | None = None, **filters: Unpack[Filters]) -> int:
        selection = lookup.selection(collection, filters)
        with self._storage.read() as reader:
            return reader.count(selection)

    def search(
        self,
        query: str,
        limit: int = 10,
        mode: "Mode" = "hybrid",
        collection: str | None = None,
        **filters: Unpack[Filters],
    ) -> Hits:
        """Find passages by word and by meaning, or as `mode` says. `paths` are indexed first, for a while.

        Without a model, a hybrid search uses words alone and warns with a `Notice`.
        """
        from perdure._search.search import check_request, search

        check_request(query, limit, mode)
        selection = lookup.selection(collection, filters)
        unread, notices = self._prepare_for(query, selection.paths)
        seconds = _EMBED_SECONDS if selection.paths else None
        hits = search(
            self._storage, self._meaning, query, selection, limit=limit, mode=mode, embed_seconds=seconds
        )
        if not hits:
            with self._storage.read() as reader:
                notices += lookup.unknown_collection(reader, collection)
        hits.pending += unread
        hits.notices += notices
        _say(hits.notices)
        return hits

    def _prepare_for(self, query: str, paths: tuple[str, ...]) -> tuple[int, list[str]]:
        """Read what has changed below a search's paths. Return how many files are left, and notices."""
        if not paths:
            return 0, []
        from perdure._store.indexing import Scan

        try:
            report = Scan(self._storage).for_search(words.terms(query), _READ_SECONDS).run(paths)
        except Busy as error:
            return 0, [f"Changed files were not read. {error}"]
        notices = [f"{path} was skipped: {reason}." for path, reason in report.skipped if path in paths]
        if report.pending:
            notices.append(
                f"{report.pending:,} files are not read yet. `perdure index` with the path reads them."
            )
        return report.pending, notices

    def nearest(
        self,
        vector: Vector,
        limit: int = 10,
        collection: str = DEFAULT_COLLECTION,
        **filters: Unpack[Filters],
    ) -> list[Hit]:
        """The records whose given vectors are closest, under the collection's distance."""
        query = checked_vector(vector)
        checked_count(limit, "The limit", limits.HITS)
        selection = lookup.selection(checked_name(collection, "The collection"), filters)
        with self._storage.read() as reader:
            found = reader.collection(collection)
            if found is None or found.dimension is None:
                _say(lookup.unknown_collection(reader, collection))
                return []
            if found.dimension != len(query):
                raise saving.wrong_dimension(found, len(query), "the query")
            return reader.nearest(query, selection, limit)

    def status(self) -> Status:
        from perdure._store.status import status

        return status(self._storage, self._meaning)

    # Files

    def index(
        self,
        *paths: Path,
        collection: str | None = None,
        embed: bool = True,
        rebuild: bool = False,
        progress: Progress | None = None,
    ) -> IndexReport:
        """Bring the index up to date with folders and files, which become roots; with none, every root.

        `rebuild` also remakes everything derived, in the whole store. A run may be interrupted at any point.
        """
        from perdure._store.indexing import Scan

        if collection is not None and not paths:
            raise InvalidInput("A collection applies to paths. Name the folders or files to put in it.")
        name = None if collection is None else checked_name(collection, "The collection")
        scan = Scan(self._storage, name, reread=rebuild, progress=progress)
        report = scan.run([real_path(path) for path in paths], as_roots=True)
        if rebuild:
            with self._storage.write() as writer:
                writer.reset_derived()
        return report._replace(pending=self._finish(embed, progress, report.warnings))

    def roots(self) -> list[known.Root]:
        with self._storage.read() as reader:
            return known.list_roots(reader)

    def remove_root(self, path: Path) -> int:
        """Stop indexing a root and drop its files from the store. Return how many there were."""
        return known.remove_root(self._storage, real_path(path))

    def embed(self, progress: Progress | None = None) -> int:
        """Embed everything pending, and return how many passages that was."""
        self._work_off("cutting passages", saving.derive_stale(self._storage), progress)
        return self._work_off("embedding", self._meaning.embed_all(), progress)

    def _finish(self, embed: bool, progress: Progress | None, said: list[str]) -> int:
        """Do the work that a write left pending, as far as it can be done, and return what remains."""
        try:
            if embed:
                self.embed(progress)
            else:
                self._work_off("cutting passages", saving.derive_stale(self._storage), progress)
        except ModelUnavailable as error:
            said.append(f"The text is stored and found by keyword, but it is not embedded. {error}")
            _say(said[-1:])
        with self._storage.read() as reader:
            return reader.pending()

    def _work_off(self, what: str, steps: Iterable[int], progress: Progress | None) -> int:
        with self._storage.read() as reader:
            total = reader.pending()
        done = 0
        for count in steps:
            done += count
            if progress:
                progress(what, done, max(done, total))
        return done

    # Collections

    def collections(self) -> list[Collection]:
        with self._storage.read() as reader:
            return reader.collections()

    def create_collection(
        self,
        name: str,
        *,
        distance: Distance = "cosine",
        metadata: dict[str, Any] | None = None,
        embed: bool = False,
    ) -> Collection:
        """Create a collection for given vectors, or return it if it exists. `embed` also embeds its text."""
        wanted = Collection(name, distance=distance, metadata=metadata or {}, embed=embed, chroma=True)
        with self._storage.write() as writer:
            return saving.ensure_collection(writer, wanted)

    def drop_collection(self, name: str) -> None:
        """Delete a collection with all its records and roots, in one change. This cannot be undone."""
        with self._storage.write() as writer:
            if not writer.collection(checked_name(name, "The collection")):
                raise NotFound(f"There is no collection {brief(name)}. `perdure status` lists them.")
            known.drop_marks(writer, name)
            writer.drop_collection(name)

    # The whole store

    def export(self, file: Path | IO[bytes]) -> int:
        """Write every record as JSON Lines, as of one moment, and return how many there were."""
        from perdure._store import transfer

        return transfer.export(self._storage, file)

    def import_(
        self, file: Path | IO[bytes], *, embed: bool = True, progress: Progress | None = None
    ) -> ImportReport:
        """Read records from JSON Lines. A bad line is rejected by number and the rest are stored."""
        from perdure._store.transfer import Import

        report = Import(self._storage).run(file)
        return report._replace(pending=self._finish(embed, progress, report.warnings))

    def compact(self) -> None:
        """Rewrite the database as small as it can be. Writers wait meanwhile."""
        self._storage.compact()


def _say(notices: list[str]) -> None:
    for notice in notices:
        warnings.warn(notice, Notice, stacklevel=3)
