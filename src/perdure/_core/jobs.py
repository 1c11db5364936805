"""A durable queue for background work on things that grow, such as sessions.

A job has a key, such as a session's id, and a cursor that says how much of its input was processed.
It is due whenever its input has another cursor. So nothing has to be enqueued, and a crash loses no job.
A worker claims a job, does the work without the write lock, and then calls `complete` or `fail`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from perdure._core.state import Namespace
from perdure._storage.protocol import Reader, Writer


class Job(NamedTuple):
    cursor: list[int] | None = None
    """The input's cursor at the last success."""
    failures: int = 0
    """How many attempts have failed since then."""
    not_before: float = 0.0
    """The end of the lease, or of the delay after a failure. All times are in seconds since 1970."""


class JobQueue:
    def __init__(self, name: str, *, lease_seconds: float, retry_seconds: float) -> None:
        self.jobs = Namespace(name, Job)
        self._lease_seconds = lease_seconds
        self._retry_seconds = retry_seconds

    def is_due(self, reader: Reader, key: str, cursor: Sequence[int], now: float) -> bool:
        job = self._get(reader, key)
        return job.cursor != list(cursor) and job.not_before <= now

    def claim(self, writer: Writer, key: str, cursor: Sequence[int], now: float) -> bool:
        """Take a lease on the job if it is due. If the worker dies, the job is due again after the lease."""
        if not self.is_due(writer, key, cursor, now):
            return False
        self.jobs.set(writer, {key: self._get(writer, key)._replace(not_before=now + self._lease_seconds)})
        return True

    def complete(self, writer: Writer, key: str, cursor: Sequence[int]) -> None:
        """Call this in the transaction that stores the job's result."""
        self.jobs.set(writer, {key: Job(list(cursor))})

    def fail(self, writer: Writer, key: str, now: float) -> None:
        """Retry later. The delay doubles with each failure, because the input itself may be the cause."""
        job = self._get(writer, key)
        delay = self._retry_seconds * 2**job.failures
        self.jobs.set(writer, {key: Job(job.cursor, job.failures + 1, now + delay)})

    def _get(self, reader: Reader, key: str) -> Job:
        return self.jobs.get(reader, key) or Job()


# The lease is longer than the time limit of a request to the LLM.
DISTIL = JobQueue("distilled", lease_seconds=900, retry_seconds=1800)
CONSOLIDATE = JobQueue("consolidated", lease_seconds=900, retry_seconds=1800)
LEARN = JobQueue("learnt", lease_seconds=0, retry_seconds=0)
