"""Whether anybody is using the server, which decides when it is idle and when it may finish stopping."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Activity:
    """Used from the event loop alone."""

    def __init__(self) -> None:
        self._count = 0
        self._last = time.monotonic()

    @contextmanager
    def during(self) -> Iterator[None]:
        self._count += 1
        try:
            yield
        finally:
            self._count -= 1
            self._last = time.monotonic()

    def idle_seconds(self) -> float:
        return 0.0 if self._count else time.monotonic() - self._last

    async def settle(self, seconds: float) -> None:
        """Wait for a pause that is long enough for the last reply to have been sent."""
        deadline = time.monotonic() + seconds
        while self.idle_seconds() < 0.02 and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
