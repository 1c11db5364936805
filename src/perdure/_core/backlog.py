"""Finishes the work that writes leave pending: splitting stale records, and embedding passages."""

from collections.abc import Iterable

from perdure._base.errors import ModelUnavailable
from perdure._core.reports import Progress
from perdure._core.writes import derive_stale
from perdure._embed.service import EmbeddingService
from perdure._storage.protocol import Storage


def work_off(
    storage: Storage,
    embeddings: EmbeddingService | None,
    progress: Progress | None,
    *,
    retry_refused: bool = True,
) -> int:
    """Return how many passages were embedded. Without `embeddings`, none are."""
    _run_steps(storage, "splitting records", derive_stale(storage), progress)
    if embeddings is None:
        return 0
    embeddings.follow_settings()
    return _run_steps(storage, "embedding", embeddings.embed_all(retry_refused=retry_refused), progress)


def finish(
    storage: Storage, embeddings: EmbeddingService | None, progress: Progress | None
) -> tuple[int, list[str]]:
    """Do as much as can be done. Return how much remains, and a notice if the model is unavailable."""
    notices = []
    try:
        work_off(storage, embeddings, progress)
    except ModelUnavailable as error:
        notices.append(f"The text is stored and found by keyword, but it is not embedded. {error}")
    with storage.read() as reader:
        return reader.pending(), notices + (embeddings.refusals.describe(reader) if embeddings else [])


def _run_steps(storage: Storage, what: str, steps: Iterable[int], progress: Progress | None) -> int:
    with storage.read() as reader:
        total = reader.pending()
    done = 0
    for count in steps:
        done += count
        if progress:
            progress(what, done, max(done, total))
    return done
