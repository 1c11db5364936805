"""`Store`'s methods for files, code and captured sessions."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from perdure._base.errors import InvalidInput
from perdure._base.paths import real_path
from perdure._base.times import When
from perdure._base.validation import validate_name
from perdure._core import roots
from perdure._core.lookup import Path
from perdure._store.base import BaseStore, warn

if TYPE_CHECKING:
    from perdure._core.code.symbols import CodeMap, Symbol
    from perdure._core.context.recall import Recall, Recalled
    from perdure._core.conversations.timeline import Session
    from perdure._core.history.why import Why
    from perdure._core.reports import (
        IndexReport,
        Progress,
        Root,
    )


class Indexing(BaseStore):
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
        warn(commits.sync(self._storage, [real_path(path)]))
        return count

    def embed(self, *, progress: Progress | None = None) -> int:
        """Embed everything pending, and return how many passages that was."""
        from perdure._core.backlog import process_backlog

        return process_backlog(self._storage, self.embeddings, progress)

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

    def sessions(
        self, *, project: str | None = None, since: When | None = None, until: When | None = None
    ) -> list[Session]:
        """The captured sessions, newest first, each with the command that resumes it."""
        from perdure._core.conversations.timeline import list_sessions

        return self._note_missing(list_sessions(self._storage, project, since, until))

    def recalled(self, session: str | None = None) -> list[Recalled]:
        """What hooks have handed to agents, newest first."""
        return self.recall.list_recalled(session)

    @property
    def recall(self) -> Recall:
        from perdure._core.context.recall import Recall

        return Recall(self._storage)

    def enrich_sessions(self) -> None:
        """Bring the sessions that format 1 stored to the current form. The daemon and `index` do this."""
        from perdure._core.conversations.enrichment import enrich_sessions

        enrich_sessions(self._storage)

    def learn(self, transcript: Path | None = None, *, wait: float | None = None) -> int:
        """Make memories of the rules that the user stated in new conversations, or in one. Count them."""
        from perdure._core.conversations.learning import learn_due

        return learn_due(self._storage, None if transcript is None else real_path(transcript), wait)
