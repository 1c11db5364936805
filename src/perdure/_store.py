"""`Store`, the library's public interface. Each method checks its arguments and calls a module in `_core`.

Modules are imported where they are needed, so that a short command loads only what it uses.
"""

from __future__ import annotations

import copy
import functools
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, TYPE_CHECKING, Any, Self, TypeVar, Unpack

from perdure._base import limits
from perdure._base.config import read_config
from perdure._base.errors import InvalidInput, Notice
from perdure._base.filters import Filter
from perdure._base.location import store_folder
from perdure._base.paths import real_path
from perdure._base.records import DEFAULT_COLLECTION, Collection, Distance, Hit, Hits, Origin, Record, Vector
from perdure._base.times import When
from perdure._base.validation import validate_count, validate_name, validate_tags, validate_vector
from perdure._core import lookup, memories, placement, roots, state, team, writes
from perdure._core.lookup import Filters, Path
from perdure._core.opening import open_store
from perdure._storage import halves
from perdure._storage.protocol import Storage, Unreachable

if TYPE_CHECKING:
    from perdure._core.activity import Activity
    from perdure._core.browse import Browser
    from perdure._core.code.symbols import CodeMap, Symbol
    from perdure._core.context.recall import Recall, Recalled
    from perdure._core.conversations.timeline import Session
    from perdure._core.history.commits import CommitMonitor
    from perdure._core.history.why import Why
    from perdure._core.indexer import RootMonitor
    from perdure._core.muting import Reason
    from perdure._core.projects import Projects
    from perdure._core.reports import (
        BackupReport,
        ImportReport,
        IndexReport,
        MigrationReport,
        Progress,
        PurgeReport,
        RescueReport,
        Root,
        Status,
    )
    from perdure._core.sessions import Capture
    from perdure._core.worktree_monitor import WorktreeMonitor
    from perdure._embed.service import EmbeddingService
    from perdure._ext.answers.asking import Step
    from perdure._ext.answers.chats import Chats
    from perdure._ext.chroma_api.api import ChromaApi
    from perdure._ext.personal.results import Agenda, Answer, Briefing, Person
    from perdure._search.search import Mode

    MakeEmbeddings = Callable[[Storage, str | None], EmbeddingService]

T = TypeVar("T")


def open(location: Path | None = None) -> Store:
    """Open the store in a folder, creating it if need be. The default is $PERDURE_STORE, else ~/.perdure."""
    return Store(location)


class Store:
    """Records that any number of threads and processes may read and write at once.

    A write is on disk when its method returns, and happens whole or not at all.
    """

    def __init__(
        self, location: Path | None = None, *, make_embeddings: MakeEmbeddings | None = None
    ) -> None:
        """A server gives `make_embeddings`, to load the model and embed in a thread of its own."""
        folder = store_folder(location)
        self.config = read_config(folder)
        self._storage: Storage = open_store(folder)
        self._agent_views: dict[str | None, Self] = {}
        if make_embeddings:
            self.embeddings = make_embeddings(self._storage, self.config.model)

    def close(self) -> None:
        self._storage.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<perdure.Store {self._storage.folder}>"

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
        type: str | None = None,
        importance: float | None = None,
        project: str | None = None,
        golden: bool = False,
        supersedes: str | Iterable[str] | None = None,
        private: bool = False,
        origin: Origin = "person",
        notify: Callable[[list[str]], None] | None = None,
        on_contradiction: Callable[[list[Record]], None] | None = None,
        version: str | None = None,
    ) -> Record:
        """Save a memory. The same text twice is one memory; an existing `id` is revised.

        Without a `project` it is global. A program that acts for an agent passes `origin="agent"`.
        A `private` memory never goes to a team, unless it is shared later.
        Notices go to `notify`, or else are warnings. With a `version`, a changed memory raises Conflict.
        `on_contradiction` is given the current memories that say otherwise, if there are any.
        """
        memory = Record(
            id="" if id is None else validate_name(id, "The id"),
            text=text,
            collection=DEFAULT_COLLECTION if collection is None else collection,
            kind="memory",
            title=title,
            tags=validate_tags(tags or ()),
            metadata={} if metadata is None else metadata,
            project=project,
            origin=origin,
            type=type,
            importance=importance,
            golden=golden,
            private=private,
        )
        supersedes = lookup.to_list(supersedes)
        half = placement.find_half_for_memory(self._storage, memory, supersedes)
        memory = memories.remember(
            half,
            memory,
            any_collection=collection is None,
            supersedes=supersedes,
            version=version,
            clear_tags=tags is not None and not memory.tags and origin == "person",
            on_contradiction=on_contradiction,
        )
        if private and not self.machine:  # For a later `migrate`.
            half.transact(lambda writer: state.PLACES.set(writer, {memory.id: placement.PRIVATE}))
        with half.read() as reader:
            found = memories.describe_superseded(reader, memory) + [writes.MASKED_FOR_TEAM] * (
                memory.text != text
            )
        if memory.private and not private and id is None:
            found.append(f"{memory.id} is private, and stays so. `perdure share {memory.id}` shares it.")
        (notify or _warn)(found)
        return memory

    def put(self, records: Iterable[Record], *, origin: Origin | None = None) -> list[str]:
        """Insert or replace whole records, all or none, and return their ids. Collections are created.

        With `origin`, the records get that origin instead of their own.
        """
        return writes.put(self._storage, records, origin)

    def forget(
        self,
        *ids: Path,
        collection: str | None = None,
        force: bool = False,
        origin: Origin = "person",
    ) -> int:
        """Remove records, and return how many there were. A `pathlib.Path` means all the files below it.

        A golden rule needs `force`, from a person.
        """
        from perdure._core import forget

        return forget.forget(self._storage, ids, collection, origin=origin, force=force)

    def undo(self, id: Path, *, collection: str | None = None, origin: Origin = "person") -> int:
        """Restore what was last revised or forgotten under an id. Return the number of records restored."""
        from perdure._core import forget

        return forget.undo(self._storage, id, collection, origin=origin)

    def redo(self, id: str, *, collection: str | None = None, origin: Origin = "person") -> int:
        """Bring back the version that `undo` last replaced under an id. Return 1, or 0 if there is none."""
        from perdure._core import forget

        return forget.redo(self._storage, id, collection, origin)

    # Memories

    def feedback(
        self, id: str, *, success: bool, collection: str | None = None, origin: Origin = "person"
    ) -> Record:
        """Report how acting on a memory turned out, which raises or lowers its confidence."""
        return memories.feedback(self._find_half(id, collection), id, collection, success, origin)

    def relate(
        self,
        id: str,
        type: str,
        target: str,
        *,
        collection: str | None = None,
        remove: bool = False,
        origin: Origin = "person",
    ) -> Record:
        """Say that a memory relates_to, supersedes, is caused_by or contradicts another."""
        return memories.relate(
            self._find_half(id, collection, target), id, type, target, collection, origin, remove
        )

    def approve(
        self,
        id: str,
        *,
        golden: bool | None = None,
        collection: str | None = None,
        version: str | None = None,
    ) -> Record:
        """Approve a memory as a person, so that hooks may offer it. `golden` sets or clears that status."""
        return memories.approve(self._find_half(id, collection), id, collection, golden, version)

    def withdraw_approval(self, id: str, *, collection: str | None = None) -> Record:
        """Take back an approval, so that the memory waits for review again."""
        return memories.withdraw_approval(self._find_half(id, collection), id, collection)

    def mute(
        self,
        id: str,
        reason: Reason,
        *,
        lines: tuple[int, int] | None = None,
        collection: str | None = None,
        digest: str | None = None,
        origin: Origin = "person",
    ) -> str:
        """Mark a memory, or lines of a record, as wrong or stale, so that agents are not handed them.

        It lasts until that text changes. Returns the key that `unmute` takes.
        """
        from perdure._core import muting

        half = halves.select(self._storage, "private", also=(id,))
        return muting.mute(half, id, collection, reason, lines, digest, origin).key

    def unmute(self, key: str, *, origin: Origin = "person") -> None:
        from perdure._core import muting

        muting.unmute(halves.private(self._storage), key, origin)

    def similar(self, memory: Record, *, by_meaning: bool = True) -> list[Hit]:
        """Find other memories that say nearly the same. Until the model is available, only words are used."""
        from perdure._core.similar import find_similar

        if not isinstance(memory, Record):
            raise InvalidInput("similar takes a Record, such as the one that remember returns.")
        half = placement.half_of(self._storage, memory)
        return find_similar(half, self.embeddings.get_if_ready() if by_meaning else None, memory)

    # Reading

    def get(self, id: str, collection: str | None = None) -> Record | None:
        """The record with this id, in any collection unless one is named."""
        with self._storage.read() as reader:
            key = lookup.find_exact(reader, id, collection)
            return key and reader.get(key.collection, [key.id]).get(key.id)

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
        selection = lookup.build_filter(self._storage, collection, filters)
        limit = None if limit is None else validate_count(limit, "The limit", 2**62, least=0)
        offset = validate_count(offset, "The offset", 2**62, least=0)
        with self._storage.read() as reader:
            _warn(lookup.describe_unknown_collection(reader, collection))
            found = list(reader.records(selection, limit=limit, offset=offset, newest_first=newest_first))
        return self._note_missing(found)

    def count(self, collection: str | None = None, **filters: Unpack[Filters]) -> int:
        selection = lookup.build_filter(self._storage, collection, filters)
        with self._storage.read() as reader:
            return self._note_missing(reader.count(selection))

    def search(
        self,
        query: str,
        limit: int = 10,
        mode: Mode = "hybrid",
        collection: str | None = None,
        *,
        superseded: bool = False,
        **filters: Unpack[Filters],
    ) -> Hits:
        """Find passages by word and by meaning, or as `mode` says. `paths` get a short indexing run first.

        Superseded memories are left out unless asked for. Without a model, a hybrid search uses words
        alone and warns with a `Notice`.
        """
        hits = self.search_within(self.build_filter(collection, **filters), query, limit, mode, superseded)
        _warn(hits.notices)
        return hits

    def nearest(
        self,
        vector: Vector,
        limit: int = 10,
        collection: str = DEFAULT_COLLECTION,
        **filters: Unpack[Filters],
    ) -> list[Hit]:
        """The records whose given vectors are closest, under the collection's distance."""
        query = validate_vector(vector)
        limit = validate_count(limit, "The limit", limits.HITS)
        selection = lookup.build_filter(self._storage, validate_name(collection, "The collection"), filters)
        with self._storage.read() as reader:
            found = reader.collection(collection)
            if found is None or found.dimension is None:
                halves.require_whole(reader)
                _warn(lookup.describe_unknown_collection(reader, collection))
                return []
            if found.dimension != len(query):
                raise writes.make_dimension_error(found, len(query), "the query")
            return self._note_missing(reader.nearest(query, selection, limit))

    def status(self) -> Status:
        from perdure._core import admin

        return admin.read_status(self._storage, self.embeddings)

    # A person's own knowledge

    def ask(
        self,
        question: str,
        *,
        collection: str | None = None,
        conversation: str | None = None,
        **filters: Unpack[Filters],
    ) -> Answer:
        """Answer with numbered sources: written by the configured LLM, else quoted from them.

        A `conversation` id keeps the exchange, and lets the question refer to the earlier ones.
        """
        from perdure._ext.answers import asking

        return asking.collect_answer(
            self.ask_in_steps(question, collection=collection, conversation=conversation, **filters)
        )

    def ask_in_steps(
        self,
        question: str,
        *,
        collection: str | None = None,
        conversation: str | None = None,
        **filters: Unpack[Filters],
    ) -> Iterator[Step]:
        """Like `ask`, but stream the answer. The search is complete when this returns."""
        from perdure._ext.answers import asking

        selection = lookup.build_filter(self._storage, collection, filters)
        return asking.stream(self._storage, self.embeddings, self.config, question, selection, conversation)

    def agenda(
        self,
        since: When | None = None,
        until: When | None = None,
        *,
        query: str = "",
        attendee: str = "",
        calendar: str = "",
        limit: int | None = None,
        under_way: bool = False,
    ) -> Agenda:
        """The occurrences that start in a span of time. By default: this week's, and those under way.

        Each word of `query` must be in the event. `attendee` starts a name or an email, or is an @domain.
        `under_way` adds the occurrences that began before `since` and have not ended by then.
        """
        from perdure._ext.personal import agenda

        wanted = agenda.EventFilter(query, attendee, calendar)
        found = agenda.build_agenda(self._storage, since, until, wanted, limit, under_way)
        found.notices.extend(self.describe_missing())
        return found

    def people(self, query: str = "", limit: int = 50) -> list[Person]:
        """The people whose name, alias or email matches, joined across cards and meetings."""
        from perdure._ext.personal import people

        return self._note_missing(people.find(self._storage, query, limit))

    def brief(self, name: str) -> Briefing:
        """Who somebody is, with meetings, recent notes and open tasks, each with its source."""
        from perdure._ext.personal import people

        return self._note_missing(people.brief(self._storage, name))

    # Sessions and code

    def sessions(
        self, *, project: str | None = None, since: When | None = None, until: When | None = None
    ) -> list[Session]:
        """The captured sessions, newest first, each with the command that resumes it."""
        from perdure._core.conversations.timeline import list_sessions

        return self._note_missing(list_sessions(self._storage, project, since, until))

    def recalled(self, session: str | None = None) -> list[Recalled]:
        """What hooks have handed to agents, newest first."""
        return self.recall.list_recalled(session)

    def symbol(self, name: str, path: Path | None = None) -> Symbol:
        """Where a name is defined and who uses it, in the indexed code or below a path."""
        from perdure._core.code.symbols import find_symbol

        return find_symbol(self._storage, name, path)

    def map(self, path: Path = ".", *, tokens: int = 2000) -> CodeMap:
        """The most central files below a path, with their signatures, within a budget of tokens."""
        from perdure._core.code.symbols import build_map

        return build_map(self._storage, path, tokens)

    def why(self, target: Path, *, project: str | None = None) -> Why:
        """The commits behind `FILE`, `FILE:LINE` or a commit's id, and the sessions that made them."""
        from perdure._core.history.why import explain

        return self._note_missing(explain(self._storage, target, project))

    def enrich_sessions(self) -> None:
        """Bring the sessions that format 1 stored to the current form. The daemon and `index` do this."""
        from perdure._core.conversations.enrichment import enrich_sessions

        enrich_sessions(self._storage)

    def learn(self, transcript: Path | None = None, *, wait: float | None = None) -> int:
        """Make memories of the rules that the user stated in new conversations, or in one. Count them."""
        from perdure._core.conversations.learning import learn_due

        return learn_due(self._storage, None if transcript is None else real_path(transcript), wait)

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

        `rebuild` also rebuilds all derived data, in the whole store. A run may be interrupted at any point.
        """
        from perdure._core import worktrees
        from perdure._core.history import commits
        from perdure._core.indexer import Scan

        if collection is not None and not paths:
            raise InvalidInput("A collection applies to paths. Name the folders or files to put in it.")
        name = None if collection is None else validate_name(collection, "The collection")
        self._inherit_privacy()
        if rebuild:
            self.embeddings.set_team_model()
        if not paths:
            worktrees.drop_removed(self._storage)
        self.enrich_sessions()
        scan = Scan(self._storage, name, rebuild=rebuild, progress=progress)
        report = scan.run([real_path(path) for path in paths], as_roots=True)
        report.warnings.extend(commits.sync(self._storage, [real_path(path) for path in paths], progress))
        self.learn()
        return replace(report, pending=self._finish(embed, progress, report.warnings))

    def roots(self) -> list[Root]:
        with self._storage.read() as reader:
            return roots.list_roots(reader)

    def remove_root(self, path: Path) -> int:
        """Stop indexing a root and drop its files from the store. Return how many there were."""
        from perdure._core.history import commits

        count = roots.remove_root(self._storage, real_path(path))
        _warn(commits.sync(self._storage, [real_path(path)]))
        return count

    def embed(self, *, progress: Progress | None = None) -> int:
        """Embed everything pending, and return how many passages that was."""
        from perdure._core.backlog import process_backlog

        return process_backlog(self._storage, self.embeddings, progress)

    def _finish(self, embed: bool, progress: Progress | None, report_warnings: list[str]) -> int:
        """Do the work that a write left pending, as far as it can be done, and return what remains."""
        from perdure._core.backlog import finish

        pending, notices = finish(self._storage, self.embeddings if embed else None, progress)
        report_warnings += notices
        _warn(notices)
        return pending

    # Collections

    def collections(self) -> list[Collection]:
        with self._storage.read() as reader:
            return self._note_missing(reader.collections())

    def create_collection(
        self,
        name: str,
        *,
        distance: Distance = "cosine",
        metadata: dict[str, Any] | None = None,
        embed: bool = False,
        chroma: bool = False,
    ) -> Collection:
        """Create a collection, or return it if it exists.

        `embed` also embeds text that comes with a vector, and `chroma` gives it to Chroma's clients.
        """
        wanted = Collection(name, distance=distance, metadata=metadata or {}, embed=embed, chroma=chroma)
        with self._storage.write() as writer:
            return writes.ensure_collection(writer, wanted)

    def drop_collection(self, name: str) -> None:
        """Delete a collection with all its records and roots, in one change. This cannot be undone."""
        from perdure._core import admin

        admin.drop_collection(self._storage, validate_name(name, "The collection"))

    # The whole store

    def export(self, file: Path | IO[bytes]) -> int:
        """Write every record as JSON Lines, as of one moment, and return how many there were."""
        from perdure._core import transfer

        return transfer.export(self._storage, file)

    def import_(
        self,
        file: Path | IO[bytes],
        *,
        embed: bool = True,
        forgotten: bool = False,
        progress: Progress | None = None,
    ) -> ImportReport:
        """Read records from JSON Lines. A bad line is rejected by number and the rest are stored.

        Records that were forgotten or purged in this store stay out, unless `forgotten` is true.
        """
        from perdure._core.transfer import Import

        report = Import(self._storage, forgotten=forgotten).run(file)
        return replace(report, pending=self._finish(embed, progress, report.warnings))

    def export_markdown(self, folder: Path, *, project: str | None = None) -> int:
        """Write sessions and memories as Markdown files that `index` reads back. Return how many.

        Secrets are masked. With a `project`, or inside a repository, only that project's records are written.
        """
        from perdure._core import transfer

        return transfer.export_markdown(self._storage, folder, project)

    def backup(self, destination: Path | None = None) -> BackupReport:
        """Take a verified snapshot while others write, into the store's backups or to `destination`."""
        from perdure._core import admin

        return admin.backup(self._storage, destination)

    def purge(self, *ids: Path, collection: str | None = None) -> PurgeReport:
        """Forget records and erase their bytes from every file of the store. This cannot be undone."""
        from perdure._core import forget

        return forget.purge(self._storage, ids, collection)

    def rescue(
        self,
        source: Path,
        *,
        into: str | None = None,
        embed: bool = True,
        plain: bool = False,
        unverified: bool = False,
        progress: Progress | None = None,
    ) -> RescueReport:
        """Copy what can be read from another program's store. Running it again adds nothing twice."""
        from perdure._ext.rescue import run

        report = run.rescue_into_store(
            self._storage, source, into=into, plain=plain, unverified=unverified, progress=progress
        )
        return replace(report, pending=self._finish(embed, progress, report.warnings))

    def export_to_chroma(self, folder: Path, *, progress: Progress | None = None) -> RescueReport:
        """Write every record into a new Chroma store."""
        from perdure._ext.rescue import run

        self._require_whole()
        return run.export_to_chroma(self._storage, folder, progress)

    def migrate(
        self, destination: Path, *, share: Iterable[str] = (), progress: Progress | None = None
    ) -> MigrationReport:
        """Copy everything into another store, a folder or a postgresql:// URL, and verify each record.

        A team gets conversations, mail, events and people only if they are shared, as by `share`.
        """
        from perdure._core import migrate, privacy

        subjects = privacy.validate_subjects(share)
        if store_folder(destination) == self._storage.folder:
            raise InvalidInput("The destination is this very store. Name another folder or URL.")
        with Store(destination) as other:
            if subjects:
                other.share(*subjects)
            return migrate.migrate(self._storage, other._storage, progress)

    def share(self, *subjects: str, stop: bool = False) -> list[str]:
        """Share this machine's conversations, mail, events or people with a team. Return what is shared."""
        from perdure._core import sharing

        shared = sharing.share_subjects(self._storage, subjects, not stop)
        self._inherit_privacy()
        return shared

    def share_records(self, *ids: str, stop: bool = False, collection: str | None = None) -> list[Record]:
        """Give private records to the team, or with `stop` take your own back. Return them as now stored."""
        from perdure._core import sharing

        self._require_person("share a record or take it back")
        return sharing.share_records(self._storage, ids, collection, stop=stop)

    def holds_privately(self, id: str) -> bool:
        return placement.find_half(self._storage, id) is not self._storage

    def describe_missing(self) -> list[str]:
        """A notice if the last read left out the team's records, because its server is away."""
        return halves.describe_missing(self._storage)

    def _note_missing(self, result: T) -> T:
        for notice in self.describe_missing():
            warnings.warn(notice, Notice, stacklevel=3)
        return result

    def _require_whole(self) -> None:
        with halves.team(self._storage).read() as reader:
            reader.change()

    def _find_half(self, id: str, collection: str | None, *targets: str) -> Storage:
        """The half in which to change a record. A private one may point at the team's `targets`."""
        half = placement.find_half(self._storage, id, collection)
        return half if half.machine else halves.select(half, "private", also=targets)

    def _inherit_privacy(self) -> None:
        if self.machine:
            from perdure._core import migrate

            migrate.inherit_privacy(self._storage)

    def members(self) -> list[team.Member]:
        """List the logins of a team's store, with their roles."""
        return team.list_members(self._storage)

    def grant(self, login: str, role: team.Role, *, machine: str | None = None) -> list[team.Member]:
        """Make a login a reader, a member or an admin, and return the members.

        With `machine`, the login also takes over that machine's roots and its records from perdure 0.2.
        """
        self._require_person("grant a role")
        return team.grant(self._storage, login, role, machine)

    def revoke(self, login: str) -> list[team.Member]:
        """Take a login's role away, and return the members. What it wrote stays."""
        self._require_person("revoke a role")
        return team.revoke(self._storage, login)

    def _require_person(self, action: str) -> None:
        from perdure._core import agent_view, golden

        golden.require_person("agent" if agent_view.get_access(self._storage) else "person", action)

    def compact(self) -> None:
        """Free the space of forgotten records. In a local store, writers wait meanwhile."""
        self._storage.compact()

    # For perdure's own front ends. These names are not part of the documented library.

    @property
    def folder(self) -> str:
        return self._storage.folder

    @property
    def location(self) -> str:
        """The folder, or a team's URL without its password."""
        return self._storage.location

    @property
    def machine(self) -> str | None:
        """This machine's name in a team's store. None in a folder."""
        return self._storage.machine

    @functools.cached_property
    def embeddings(self) -> EmbeddingService:
        from perdure._core.agent_view import unwrap
        from perdure._embed.service import EmbeddingService

        return EmbeddingService(unwrap(self._storage), self.config.model)

    def for_agent(self, folder: str | None) -> Self:
        """This store as an agent sees it, with secrets masked. `folder` is its working folder, if known."""
        from perdure._core import agent_view

        if folder not in self._agent_views:
            view = copy.copy(self)
            view._storage = agent_view.for_agent(self._storage, folder)
            self._agent_views[folder] = view
        return self._agent_views[folder]

    def require_access(self, path: str) -> None:
        """Refuse a path that perdure must not read for this caller."""
        from perdure._core import agent_view, indexer

        with self._storage.read() as reader:
            indexer.require_access(reader, agent_view.get_access(self._storage), path)

    def refresh_own_file(self, path: str) -> None:
        """Read a file of an agent's checkout, if it is new or has changed."""
        from perdure._core.retrieval import refresh_own_file

        refresh_own_file(self._storage, path)

    def require_own_checkout(self, record: Record) -> None:
        """Refuse an agent a file from another checkout of its repository."""
        from perdure._core.checkouts import require_own

        require_own(self._storage, record)

    def expand_id(self, name: str, collection: str | None = None, *, forgotten: bool = False) -> str:
        """Return the full id for an id prefix or a file's path. Any other name is returned unchanged."""
        with placement.find_half_for_name(
            self._storage, name, collection, earlier=forgotten
        ).read() as reader:
            return lookup.expand_id(reader, name, collection, forgotten=forgotten) or name

    def expand_generated_id(self, name: str, collection: str | None = None, *, private: bool = False) -> str:
        """Return the full id if the name is a prefix of a generated id. Otherwise return the name."""
        if not re.fullmatch("[0-9a-f]{4,}", name):
            return name
        if private:
            with halves.private(self._storage).read() as reader:
                id = lookup.expand_id(reader, name, collection) or name
        else:
            id = self.expand_id(name, collection)
        return id if re.fullmatch("[0-9a-f]{16}", id) else name

    def resolve(self, name: str, collection: str | None = None) -> Record:
        """Find a record by its id, an id prefix or a path."""
        record = self.get(self.expand_id(name, collection), collection)
        if record is None:
            raise lookup.make_not_found_error(name, collection)
        return record

    def resolve_target(self, name: str, collection: str | None = None, *, forgotten: bool = False) -> Path:
        """Like `resolve`, for `forget`, which also takes a folder. `undo` and `purge` set `forgotten`."""
        from perdure._core import forget

        return forget.resolve_target(self._storage, name, collection, forgotten=forgotten)

    def build_filter(self, collection: str | None = None, **filters: Unpack[Filters]) -> Filter:
        return lookup.build_filter(self._storage, collection, filters)

    def search_within(self, selection: Filter, query: str, limit: int, mode: Mode, superseded: bool) -> Hits:
        from perdure._core.retrieval import search

        return search(self._storage, self.embeddings, query, selection, limit, mode, superseded)

    def record_use(self, found: Iterable[Hit | Record]) -> None:
        """Record that an agent received these memories, so that their confidence does not decay."""
        for half, keys in placement.group_by_half(
            self._storage, [one for one in found if one.kind == "memory"]
        ):
            memories.record_use(half, keys)

    def maintain(self) -> None:
        """Do the checkpoints and snapshots that are due."""
        self._storage.maintain()
        if self.machine:
            from perdure._core import sharing

            with suppress(Unreachable):  # `status` says so.
                sharing.finish_moves(self._storage)

    def distil(self) -> None:
        from perdure._ext.answers.consolidate import consolidate_due
        from perdure._ext.answers.distil import distil_due

        for half in placement.list_conversation_halves(self._storage):
            distil_due(half, self.config)
            consolidate_due(half, self.config)

    @property
    def activity(self) -> Activity:
        from perdure._core.activity import Activity

        return Activity(self._storage)

    @property
    def browser(self) -> Browser:
        from perdure._core.browse import Browser

        return Browser(self._storage)

    @property
    def capture(self) -> Capture:
        from perdure._core.sessions import Capture

        return Capture(self._storage)

    @property
    def chats(self) -> Chats:
        from perdure._ext.answers.chats import Chats

        return Chats(self._storage)

    @property
    def chroma_api(self) -> ChromaApi:
        from perdure._ext.chroma_api.api import ChromaApi

        return ChromaApi(halves.team(self._storage))

    @functools.cached_property
    def worktree_monitor(self) -> WorktreeMonitor:
        from perdure._core.worktree_monitor import WorktreeMonitor

        return WorktreeMonitor(self._storage)

    @functools.cached_property
    def commit_monitor(self) -> CommitMonitor:
        from perdure._core.history.commits import CommitMonitor

        return CommitMonitor(self._storage)

    @property
    def projects(self) -> Projects:
        from perdure._core.projects import Projects

        return Projects(self._storage)

    @property
    def recall(self) -> Recall:
        from perdure._core.context.recall import Recall

        return Recall(self._storage)

    @property
    def root_monitor(self) -> RootMonitor:
        from perdure._core.indexer import RootMonitor

        return RootMonitor(self._storage)


def _warn(notices: list[str]) -> None:
    for notice in notices:
        warnings.warn(notice, Notice, stacklevel=3)
