"""Turn text into unit vectors with an ONNX sentence model, on every core."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from perdure._base.errors import ModelUnavailable
from perdure._search.models import model_files
from perdure._search.models.embedder import Vectors, unit
from perdure._search.models.model_recipe import fingerprint, read_recipe
from perdure._search.models.model_runtime import Runtime

# Batches this small stay in the processor's cache: they run faster than large ones, in less memory.
_BATCH_TOKENS = 256
# Each thread adds the working memory of one batch.
_MOST_THREADS = 8


class _Window(NamedTuple):
    row: int  # The text that it is a part of.
    tokens: list[int]


class LocalEmbedder:
    """A loaded model. Safe to share between threads and across a fork; no call waits for another."""

    def __init__(self, name: str, *, download: bool = True) -> None:
        self.name = name
        _require_onnxruntime()
        self._files = model_files.locate(name, download=download)
        self._runtimes: dict[int, Runtime] = {}
        try:
            self._recipe = read_recipe(self._files)
        except (OSError, ValueError, TypeError, AttributeError, LookupError) as error:
            raise self._failure("read the settings of", error) from error
        self.fingerprint = fingerprint(self._files, self._recipe)
        self.dimension: int = self._run(self._runtime().windows("a", "")).shape[1]

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One row for each text. A text longer than the model's window gets the average of its parts."""
        return self._embed(texts, self._recipe.document_prompt)

    def embed_each(self, texts: Sequence[str], *, patient: bool) -> list[Vectors | None]:
        return list(self.embed(texts))

    def embed_query(self, text: str) -> Vectors:
        vector: Vectors = self._embed([text], self._recipe.query_prompt)[0]
        return vector

    def _embed(self, texts: Sequence[str], prompt: str) -> Vectors:
        runtime = self._runtime()
        windows = [_Window(row, w) for row, text in enumerate(texts) for w in runtime.windows(text, prompt)]
        sums = np.zeros((len(texts), self.dimension), np.float32)
        batches = list(_batches(windows))
        threads = min(len(batches), _cores(), _MOST_THREADS)
        waiting = deque(enumerate(batches))
        results: dict[int, Vectors] = {}

        def work() -> None:
            while True:
                try:
                    number, batch = waiting.popleft()
                except IndexError:
                    return
                results[number] = self._run([window.tokens for window in batch])

        # A pool for each call: a lasting one would queue a query behind a long job, and not survive a fork.
        # It gets a task for each thread and not for each batch, since Ctrl-C inside `submit` breaks its lock.
        with ThreadPoolExecutor(max(threads, 1), "perdure-embed") as pool:
            try:
                others = [pool.submit(work) for _ in range(threads - 1)]
                work()
            finally:
                waiting.clear()  # Ctrl-C waits for the batches under way, not the rest.
        for other in others:
            other.result()
        for number, batch in enumerate(batches):
            for window, vector in zip(batch, results[number], strict=True):
                sums[window.row] += vector
        return unit(sums)

    def _run(self, batch: list[list[int]]) -> Vectors:
        runtime = self._runtime()
        try:
            return unit(runtime.run(batch))
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise self._failure("run", error) from error

    def _runtime(self) -> Runtime:
        """A forked child loads its own, because a thread of its parent may have held a lock in the first."""
        process = os.getpid()
        if process not in self._runtimes:
            try:
                self._runtimes[process] = Runtime(self._files, self._recipe)
            except Exception as error:  # Nor do those of tokenizers.
                raise self._failure("load", error) from error
        return self._runtimes[process]

    def _failure(self, action: str, error: Exception) -> ModelUnavailable:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        return ModelUnavailable(
            f"Cannot {action} the model {self.name}: {cause}. "
            f"Check its files in {self._files.folder}, or choose another model."
        )


def _require_onnxruntime() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, as the library loads.
    try:
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise ModelUnavailable(
            f"Search by meaning needs onnxruntime, which did not load ({error}). "
            "Install it, or where it has no build, as on Intel Macs, set the model to NAME@URL of an "
            "embedding server. Search by keyword works without either."
        ) from error


def _batches(windows: list[_Window]) -> Iterator[list[_Window]]:
    """Like lengths together, so that little is padding; the longest first, so that cores end together."""
    windows = sorted(windows, key=lambda window: -len(window.tokens))
    start = 0
    while start < len(windows):
        size = max(1, _BATCH_TOKENS // len(windows[start].tokens))
        yield windows[start : start + size]
        start += size


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
