"""Turns commits into records, and decides which commits and which of their paths may be named."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime

from perdure._base.git import project_of
from perdure._base.records import DEFAULT_COLLECTION, Record
from perdure._core import roots
from perdure._core.admission import Admission
from perdure._ingest.discover import IgnoreRules
from perdure._ingest.git_log import Commit
from perdure._storage.protocol import Reader

_MESSAGE_CHARACTERS = 20_000
_NAME_CHARACTERS = 200
# The text names a few files, so that the message stays its subject. Filters see more, in the metadata.
_FILES_IN_TEXT, _FILES_IN_METADATA = 12, 200
_FILES_LINE = "\nFiles: "


class CommitRecords:
    """For one checkout. `folders` are its parts that may be named."""

    def __init__(
        self, top: str, folders: Sequence[str], admission: Admission, collection: str = DEFAULT_COLLECTION
    ) -> None:
        self._top, self._folders, self._admission, self._collection = top, folders, admission, collection
        self._project = project_of(top)
        self._rules = IgnoreRules(top)
        self._may_name: dict[str, bool] = {}

    def list_files(self, commit: Commit) -> list[str]:
        """The commit's files, without those that are ignored, forgotten or outside the folders."""
        for name in commit.files:
            if name not in self._may_name:
                path = os.path.join(self._top, name)
                self._may_name[name] = bool(roots.find_deepest(self._folders, path)) and not (
                    self._rules.is_ignored(path) or self._admission.check_path(path)
                )
        return [name for name in commit.files if self._may_name[name]]

    def is_private(self, commit: Commit) -> bool:
        """Whether all its files are kept out. Then its message, which describes them, is too."""
        return bool(commit.files) and not self.list_files(commit)

    def admits(self, reader: Reader, record: Record) -> bool:
        """The text has no id and no commit date, so a forgotten commit is still known after a rebase."""
        return not self._admission.check_forgotten(record) or bool(
            reader.find(record.id, None, prefix=False, earlier=False)
        )

    def make(self, commit: Commit) -> Record:
        files, date = self.list_files(commit), datetime.fromtimestamp(commit.authored, UTC)
        author, text = commit.author[:_NAME_CHARACTERS], commit.message[:_MESSAGE_CHARACTERS]
        if len(text) < len(commit.message):
            text += f"\n[{len(commit.message) - len(text):,} more characters are left out.]"
        text += f"\n\nAuthor: {author}, {date:%Y-%m-%d}"
        if files:
            more = len(files) - _FILES_IN_TEXT
            text += _FILES_LINE + ", ".join(files[:_FILES_IN_TEXT]) + f" and {more:,} more" * (more > 0)
        return Record(
            id=commit.id,
            text=text.lstrip(),
            collection=self._collection,
            kind="commit",
            title=commit.subject[:_NAME_CHARACTERS] or None,
            metadata={"author": author, "files": files[:_FILES_IN_METADATA]},
            source=self._top,
            project=self._project,
            created=date,
            updated=date,
            origin="file",
        )
