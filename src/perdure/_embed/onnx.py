"""Runs a sentence model on this machine: text becomes windows of tokens, and then unit vectors."""

import hashlib
import json
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perdure._base.errors import ModelUnavailable
from perdure._embed import model_files
from perdure._embed.bert import BertEncoder
from perdure._embed.embedder import Vectors, normalize
from perdure._embed.model_files import ModelFiles

# Attention's memory grows with the square of the window, and passages are shorter than this.
_MAX_WINDOW = 512
# The default model was trained for this window, but its ONNX export does not say so.
_DEFAULT_MODEL_WINDOW = 256

_POOLING_FLAGS = {"mean_tokens": "mean", "cls_token": "cls"}


class ModelConfig(NamedTuple):
    pooling: str
    window: int
    query_prompt: str
    document_prompt: str
    has_more_layers: bool  # After the pooling; only a graph that pools by itself holds them.


def read_config(files: ModelFiles) -> ModelConfig:
    """Read the files that sentence-transformers saves. A model without them is mean-pooled."""

    def read_json(file: str) -> Any:
        return json.loads((files.folder / file).read_bytes()) if file in files.checksums else {}

    pooling = read_json("1_Pooling/config.json")
    flags = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if "_mode_" in key and on]
    mode = pooling.get("pooling_mode") or " and ".join(_POOLING_FLAGS.get(flag, flag) for flag in flags)

    is_default = files.checksums[files.weights] == model_files.DEFAULT_WEIGHTS_SHA256
    limits = (
        read_json("sentence_bert_config.json").get("max_seq_length"),
        read_json("tokenizer_config.json").get("model_max_length"),
        read_json("config.json").get("max_position_embeddings"),
        _DEFAULT_MODEL_WINDOW if is_default else _MAX_WINDOW,
    )
    prompts = read_json("config_sentence_transformers.json").get("prompts") or {}
    layers = {module["type"].rpartition(".")[2] for module in read_json("modules.json")}
    return ModelConfig(
        pooling=mode or "mean",
        window=int(min(limit for limit in limits if limit)),
        query_prompt=prompts.get("query") or "",
        document_prompt=prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or "",
        has_more_layers=bool(layers - {"Transformer", "Pooling", "Normalize"}),
    )


def compute_fingerprint(files: ModelFiles, config: ModelConfig) -> str:
    """A hash of everything that affects a vector. The location of the files is not part of it."""
    contents = sorted(sha256 for file, sha256 in files.checksums.items() if file not in model_files.SETTINGS)
    inputs = [contents, config.pooling, config.window, config.query_prompt, config.document_prompt]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]


class _Graph:
    def __init__(self, path: Path) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # One thread for each batch is faster than several.
        options.log_severity_level = 4  # Errors are raised; they need not be printed as well.
        self._session = onnxruntime.InferenceSession(
            str(path), options, ["CPUExecutionProvider"], enable_fallback=False
        )
        self._input_types = {
            item.name: np.int32 if item.type == "tensor(int32)" else np.int64
            for item in self._session.get_inputs()
        }
        outputs = [item.name for item in self._session.get_outputs()]
        known = [n for n in ("sentence_embedding", "last_hidden_state", "token_embeddings") if n in outputs]
        self._output = (known or outputs)[0]
        if self._output == "logits":
            raise ValueError("it is a classifier or a language model, not an embedding model")
        self.takes_mask = "attention_mask" in self._input_types

    def encode(self, ids: NDArray[Any], mask: NDArray[np.bool_]) -> Vectors:
        """A state for each token, or for each text if the graph pools them."""
        available: dict[str, NDArray[Any]] = {
            "input_ids": ids,
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.tile(np.arange(ids.shape[1]), (len(ids), 1)),
        }
        if unknown := self._input_types.keys() - available.keys():
            raise ValueError(f"it needs an input that a text model does not have ({min(unknown)})")
        inputs = {name: available[name].astype(kind) for name, kind in self._input_types.items()}
        states: Vectors = self._session.run([self._output], inputs)[0].astype(np.float32, copy=False)
        return states


class Runtime:
    def __init__(self, files: ModelFiles, config: ModelConfig) -> None:
        from tokenizers import Tokenizer

        self._config = config
        self._tokenizer = Tokenizer.from_file(str(files.folder / model_files.TOKENIZER)).compile()
        bare, with_special = self._tokenize("a"), self._tokenize("a", with_special=True)
        start = with_special.index(bare[0])
        self._prefix, self._suffix = with_special[:start], with_special[start + len(bare) :]
        self._capacity = config.window - len(self._prefix) - len(self._suffix)
        if self._capacity <= max(
            len(self._tokenize(p)) for p in (config.query_prompt, config.document_prompt)
        ):
            raise ValueError(f"its window of {config.window} tokens leaves no room for text")

        weights = files.folder / files.weights
        self._encoder: BertEncoder | _Graph = (
            BertEncoder(weights, files.folder / "config.json")
            if files.weights == model_files.SAFETENSORS
            else _Graph(weights)
        )

    def split_windows(self, text: str, prompt: str) -> list[list[int]]:
        """The text's tokens, in as few equal parts as fit the model."""
        parts = [self._tokenize(prompt + text)]
        if len(parts[0]) > self._capacity:
            head, body = (self._tokenize(prompt.rstrip()), self._tokenize(text)) if prompt else ([], parts[0])
            count = -(-len(body) // (self._capacity - len(head)))
            parts = [head + body[len(body) * i // count : len(body) * (i + 1) // count] for i in range(count)]
        # A model without special tokens still needs one token for an empty text.
        return [self._prefix + part + self._suffix or [0] for part in parts]

    def run(self, batch: list[list[int]]) -> Vectors:
        lengths = np.array([len(tokens) for tokens in batch])
        positions = np.tile(np.arange(lengths.max()), (len(batch), 1))
        mask = positions < lengths[:, None]
        ids = np.zeros_like(positions)
        ids[mask] = np.concatenate(batch)
        if isinstance(self._encoder, _Graph) and not self._encoder.takes_mask and not mask.all():
            return np.vstack([self.run([tokens]) for tokens in batch])  # It would read padding as text.
        states = self._encoder.encode(ids, mask)
        vectors = states if states.ndim == 2 else self._pool(states, mask)
        if not np.isfinite(vectors).all():
            raise ValueError("it gave values that are not numbers")
        return vectors

    def _pool(self, states: Vectors, mask: NDArray[np.bool_]) -> Vectors:
        if self._config.has_more_layers:
            raise ValueError("its ONNX file lacks the layers that follow the pooling")
        if self._config.pooling == "cls":
            return states[:, 0]
        if self._config.pooling != "mean":
            raise ValueError(f"it pools by {self._config.pooling}, and only mean and cls are supported")
        sums: Vectors = (states * mask[:, :, None]).sum(axis=1)  # The mean, once scaled to unit length.
        return sums

    def _tokenize(self, text: str, *, with_special: bool = False) -> list[int]:
        # The tokenizer rejects lone surrogates, and by default truncates and pads as its file says.
        return self._tokenizer.encode(
            text.encode(errors="replace").decode(),
            add_special_tokens=with_special,
            encode_special_tokens=True,  # "[SEP]" in a note is text.
            truncation=None,
            padding=None,
        ).ids


# Batches this small stay in the processor's cache: they run faster than large ones, in less memory.
_BATCH_TOKENS = 256
# Each thread adds the working memory of one batch.
_MAX_THREADS = 8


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
            self._config = read_config(self._files)
        except (OSError, ValueError, TypeError, AttributeError, LookupError) as error:
            raise self._make_error("read the settings of", error) from error
        self.fingerprint = compute_fingerprint(self._files, self._config)
        self.dimension: int = self._run(self._get_runtime().split_windows("a", "")).shape[1]

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One row for each text. A text longer than the model's window gets the average of its parts."""
        return self._embed(texts, self._config.document_prompt)

    def embed_each(self, texts: Sequence[str], *, patient: bool) -> list[Vectors | None]:
        return list(self.embed(texts))

    def embed_query(self, text: str) -> Vectors:
        vector: Vectors = self._embed([text], self._config.query_prompt)[0]
        return vector

    def _embed(self, texts: Sequence[str], prompt: str) -> Vectors:
        runtime = self._get_runtime()
        windows = [
            _Window(row, w) for row, text in enumerate(texts) for w in runtime.split_windows(text, prompt)
        ]
        sums = np.zeros((len(texts), self.dimension), np.float32)
        batches = list(_make_batches(windows))
        # numpy spreads one batch over the cores by itself.
        most = 1 if self._files.weights == model_files.SAFETENSORS else _MAX_THREADS
        threads = min(len(batches), _count_cores(), most)
        waiting = deque(enumerate(batches))
        results: dict[int, Vectors] = {}

        def work() -> None:
            while True:
                try:
                    number, batch = waiting.popleft()
                except IndexError:
                    return
                results[number] = self._run([window.tokens for window in batch])

        # One pool per call: a shared one would queue a query behind a long job, and not survive a fork.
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
        return normalize(sums)

    def _run(self, batch: list[list[int]]) -> Vectors:
        runtime = self._get_runtime()
        try:
            return normalize(runtime.run(batch))
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise self._make_error("run", error) from error

    def _get_runtime(self) -> Runtime:
        """A forked child loads its own, because a thread of its parent may have held a lock in the first."""
        process = os.getpid()
        if process not in self._runtimes:
            try:
                self._runtimes[process] = Runtime(self._files, self._config)
            except Exception as error:  # Errors from tokenizers share no narrower base.
                raise self._make_error("load", error) from error
        return self._runtimes[process]

    def _make_error(self, action: str, error: Exception) -> ModelUnavailable:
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


def _make_batches(windows: list[_Window]) -> Iterator[list[_Window]]:
    """Batch similar lengths to reduce padding. The longest come first, so threads finish together."""
    windows = sorted(windows, key=lambda window: -len(window.tokens))
    start = 0
    while start < len(windows):
        size = max(1, _BATCH_TOKENS // len(windows[start].tokens))
        yield windows[start : start + size]
        start += size


def _count_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
