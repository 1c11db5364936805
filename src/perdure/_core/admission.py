"""Decides what may enter a store, before anything is written.

Scans, captures, imports, rescues and migrations bring in records in bulk, so they all check here. `remember`
and `put` do not, because their caller chose each record.
"""

import math
import os
import re
from typing import TYPE_CHECKING, NamedTuple

from perdure._base.records import Record
from perdure._base.redaction import redact
from perdure._base.session_parts import find_main_session
from perdure._core import privacy, projects, tombstones
from perdure._core.privacy import EVERY_PROJECT
from perdure._core.state import Gap
from perdure._ingest import exclusions
from perdure._storage.protocol import Reader, Storage

if TYPE_CHECKING:
    from perdure._ingest.transcripts.transcript import TurnContext

WAS_FORGOTTEN = "forgotten; `perdure undo` with its path brings it back"
WAS_PURGED = "purged; `perdure undo` with its path reads it again"
IS_COPY = "it has the text of a forgotten file; `perdure undo` with its path reads it"
_WEB_SERVICES = ("chatgpt", "claude.ai")


class Refusal(NamedTuple):
    reason: str


class Admission:
    """The rules for files and records. A long job keeps one, and calls `refresh` in each transaction."""

    def __init__(self, storage: Storage, reader: Reader) -> None:
        self._storage = storage
        self._machine = reader.machine
        self._tombstones = tombstones.Tombstones()
        self.refresh(reader)

    def refresh(self, reader: Reader) -> "Admission":
        self._tombstones.refresh(reader)
        self._forgotten_folders: dict[str, str | None] = {}
        self.capture = CaptureRules(self._storage, reader)
        return self

    def check_copy(self, record: Record, *, by_id: bool = True) -> Refusal | None:
        """Check a record from an import, a migration or a rescue, which this store does not have yet."""
        source = record.source or ""
        is_from_file = os.path.isabs(source) and (record.origin == "file" or record.kind == "session")
        if refusal := self.check_forgotten(record, by_id=by_id) or (
            self.check_path(source) if is_from_file else None
        ):
            return refusal
        if record.kind == "session" and not self.capture.admits_copy(record):
            return Refusal("said while capture was paused or off")
        return None

    def check_path(self, path: str) -> Refusal | None:
        """Check a file that the store does not have, before it is opened."""
        if not self._tombstones:
            return None
        if reason := self._tombstones.find(tombstones.hash_path(path)):
            return Refusal(WAS_PURGED if reason == tombstones.PURGED else WAS_FORGOTTEN)
        if folder := self._find_forgotten_folder(os.path.dirname(path)):
            return Refusal(f"its folder {folder} was forgotten; `perdure undo` with that path brings it back")
        return None

    def list_new_tombstones(self, forgotten: list[str]) -> dict[str, str | None]:
        """Return the new tombstones that these forgotten files need, because they were moved or replaced."""
        key_lists = (tombstones.hash_path(path) for path in forgotten)
        find = self._tombstones.find
        return {key: find(keys) for keys in key_lists for key in keys if not find([key])}

    def check_forgotten(self, record: Record, *, by_id: bool = True, by_text: bool = True) -> Refusal | None:
        """Check a record that the store does not have. If it has the record, that was restored on purpose."""
        if not self._tombstones:
            return None
        keys = [tombstones.hash_record_id(record, self._machine)] if by_id else []
        if by_text:  # A team's store had the text with its secrets masked.
            keys += tombstones.hash_text(record) + (
                tombstones.hash_text(redact(record)) if self._machine else []
            )
        return Refusal(WAS_FORGOTTEN) if self._tombstones.find(keys) else None

    def _find_forgotten_folder(self, folder: str) -> str | None:
        if folder not in self._forgotten_folders:
            if self._tombstones.find(tombstones.hash_path(folder)):
                self._forgotten_folders[folder] = folder
            else:
                parent = os.path.dirname(folder)
                self._forgotten_folders[folder] = (
                    None if parent == folder else self._find_forgotten_folder(parent)
                )
        return self._forgotten_folders[folder]


def admits_session(reader: Reader, id: str) -> bool:
    """A subagent's conversation is forgotten with its session. A stored one was restored on purpose."""
    return not any(
        tombstones.has_id(reader, one) and not reader.find(one, None, prefix=False, earlier=False)
        for one in {id, find_main_session(id)}
    )


class CaptureRules:
    """A snapshot of the rules for capturing conversations. Call `are_current` before writing."""

    def __init__(self, storage: Storage, reader: Reader, *, is_live: bool = False) -> None:
        """`is_live` means that a hook reported the session, so its new turns have just happened."""
        self._storage, self._is_live = storage, is_live
        self._off = privacy.read_off(reader)
        self._gaps = privacy.read_gaps(reader)
        self._withheld = privacy.list_withheld(reader)
        self._periods_off = [*(Gap(name, since, math.inf) for name, since in self._off.items()), *self._gaps]
        self._scopes: dict[str, set[str]] = {}
        self._sessions: dict[str, bool] = {"": True}
        self._has_known_project: dict[tuple[str, ...], bool] = {}
        self.unknown_project_turns = 0
        """How many turns were refused because their project is unknown."""

    def are_current(self, reader: Reader) -> bool:
        now = CaptureRules(self._storage, reader)
        return (now._off, now._gaps, now._withheld) == (self._off, self._gaps, self._withheld)

    def admits_turn(self, context: "TurnContext") -> bool:
        if context.session not in self._sessions:
            with self._storage.read() as reader:
                self._sessions[context.session] = admits_session(reader, context.session)
        if not self._sessions[context.session]:
            return False
        scopes = {EVERY_PROJECT}.union(*map(self._list_scopes, context.folders))
        if self._may_be_in_any_project(context):
            self.unknown_project_turns += 1
            return False
        for project, since in self._off.items():
            if project in scopes and (project != EVERY_PROJECT or self._is_live or context.latest >= since):
                return False
        return not any(
            gap.project in scopes and context.earliest < gap.until and context.latest >= gap.since
            for gap in self._gaps
        )

    def _may_be_in_any_project(self, context: "TurnContext") -> bool:
        """Whether the turn happened while some project was off, in an unknown folder that is gone."""
        if not any(
            one.project and context.earliest < one.until and context.latest >= one.since
            for one in self._periods_off
        ):
            return False
        if context.folders not in self._has_known_project:
            with self._storage.read() as reader:
                known = (projects.is_project_known(reader, folder) for folder in context.folders)
                self._has_known_project[context.folders] = any(known)
        return not self._has_known_project[context.folders]

    def admits_whole(self, session: Record) -> bool:
        """Check a session that is read in one piece. Capture settings do not apply to web chats."""
        from perdure._ingest.transcripts.transcript import TurnContext

        if session.metadata.get("client") in _WEB_SERVICES:
            return True
        earliest = session.created.timestamp() if session.created else 0.0
        latest = session.updated.timestamp() if session.updated else math.inf
        return self.admits_turn(
            TurnContext((session.metadata.get("cwd") or session.source or "",), "", earliest, latest)
        )

    def admits_copy(self, session: Record) -> bool:
        """Check a session from another store. If it began before a gap, that store may have filtered it."""
        path_or_name = session.metadata.get("cwd") or session.project
        if not (session.created and isinstance(path_or_name, str)):
            return True
        began, scopes = session.created.timestamp(), {EVERY_PROJECT, *self._list_scopes(path_or_name)}
        ended = session.updated.timestamp() if session.updated else began
        return not any(
            one.project in scopes and one.since <= began and ended < one.until for one in self._periods_off
        )

    def admits_summary(self, record: Record, path: str) -> bool:
        """Check a file that a client or another tool wrote about conversations, such as a memory file."""
        paths_or_names = [record.project or "", record.metadata.get("cwd") or ""]
        paths_or_names = paths_or_names if any(paths_or_names) else [path]
        scopes = set[str]().union(
            *(
                self._list_scopes(path_or_name)
                for path_or_name in paths_or_names
                if isinstance(path_or_name, str)
            )
        )
        return scopes.isdisjoint(self._off)

    def _list_scopes(self, path_or_name: str) -> set[str]:
        """The projects with capture settings that cover a folder, a project's name or a transcript's path."""
        if path_or_name not in self._scopes:
            named = {*self._off, *(gap.project for gap in self._gaps)} - {EVERY_PROJECT}
            self._scopes[path_or_name] = set()
            if named and path_or_name:
                with self._storage.read() as reader:
                    self._scopes[path_or_name] = _match_projects(reader, named, path_or_name)
        return self._scopes[path_or_name]


def _match_projects(reader: Reader, named: set[str], path_or_name: str) -> set[str]:
    if slug := exclusions.find_project_slug(path_or_name):  # The client wrote the folder's path with dashes.
        return {
            project
            for project in named
            for folder in projects.list_folders(reader, [project])
            if _flatten(slug).startswith(_flatten(folder))
        }
    names = projects.list_enclosing(reader, path_or_name) if os.path.isabs(path_or_name) else {path_or_name}
    spellings = {one for name in names for one in (name, projects.short_name(name))}
    return {project for project in named if project in spellings or project.lower() in spellings}


def _flatten(path: str) -> str:
    return "".join(f"{word}-" for word in re.findall(r"[A-Za-z0-9]+", path))
