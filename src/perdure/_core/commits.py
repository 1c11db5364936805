"""A repository's commits as records."""

from collections.abc import Sequence

from perdure._core.reports import Progress
from perdure._storage.protocol import Storage


def sync(storage: Storage, paths: Sequence[str], progress: Progress | None = None) -> list[str]:
    """Bring the commits of the repositories at these roots, or at every root, up to date. Return warnings."""
    return []
