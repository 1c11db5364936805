"""The replica: a folder on another disk with the same journal and snapshots as the store.

The store keeps its own as well, so it stays whole when it is moved or the other disk is away. The
folder is named after the store's path, so a copy of the store gets another one.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager

from perdure._base import failures, limits
from perdure._base.config import read_config
from perdure._base.errors import StorageFailed
from perdure._storage.sqlite.files import Files, make_folder, size_of
from perdure._storage.sqlite.journal import Head, Journal

REPLICA_JOB = "second copy"
_CATCH_UP_BYTES = 16 * limits.MB


class Replica:
    def __init__(self, files: Files, root: str) -> None:
        self.root = root
        name = os.path.basename(files.folder).lstrip(".")[:50]
        digest = hashlib.sha256(os.fsencode(files.folder)).hexdigest()[:12]
        self.files = Files(os.path.join(root, f"{name}-{digest}"))
        self._source = files
        self._journal = Journal(self.files)

    def head(self) -> Head | None:
        try:
            return self._journal.head()
        except OSError:  # `follow` reports it.
            return None

    def is_failing(self) -> bool:
        return any(failure.what == REPLICA_JOB for failure in failures.list_recent(self._source.folder))

    @contextmanager
    def record_failures(self) -> Iterator[None]:
        """A write does not fail because of the replica. `status` reports that the replica is behind."""
        try:
            yield
        except (OSError, StorageFailed) as error:
            message = (
                f"{self.files.folder} cannot be written ({error}). Connect its disk, or free some space."
            )
            failures.record(self._source.folder, REPLICA_JOB, message)

    def follow(self, head: Head, fresh: int = 0) -> bool:
        """Copy the `fresh` bytes and part of any backlog. Return whether the replica has reached the head.

        The caller holds the write lock.
        """
        reached = self._journal.head()
        if reached == head:
            return True
        if reached and reached.at.store != head.at.store:
            raise StorageFailed("it holds another store; move it away")
        if not reached or reached.at.timeline != head.at.timeline:
            make_folder(self.files.folder)
            reached = self._journal.start_segment(head.at._replace(change=0))
        room = fresh + _CATCH_UP_BYTES
        for timeline, first, path in self._source.segments():
            if timeline != head.at.timeline or not reached.segment <= first <= head.segment:
                continue
            if first > reached.segment:
                reached = self._journal.start_segment(head.at._replace(change=first - 1))
            offset = min(reached.offset, size_of(self._journal.path(reached)))
            end = head.offset if first == head.segment else size_of(path)
            with open(path, "rb") as segment:
                segment.seek(offset)
                data = segment.read(max(0, min(end - offset, room)))
            self._journal.write(reached._replace(offset=offset), data)
            reached = reached._replace(offset=offset + len(data))
            room -= len(data)
            if not room:
                self._journal.set_head(reached)
                return False
        self._journal.set_head(head)
        return True


def open_replica(files: Files) -> Replica | None:
    """The replica that the setting `second_copy` names, if any."""
    root = read_config(files.folder).second_copy
    return None if root is None else Replica(files, root)
