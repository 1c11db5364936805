"""Find an embedding model's files: in a folder, in the cache, or on the model hub.

A cached model is a folder of the hub's own file names plus a manifest of their checksums. Files arrive by
rename and are checked against the manifest at every load, so a partial or damaged one is fetched again.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from perdure._base.errors import ModelUnavailable
from perdure._base.platform import FileLock, atomic_write

if TYPE_CHECKING:
    from perdure._embed.download import Hub

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
DEFAULT_WEIGHTS_SHA256 = "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1"

TOKENIZER = "tokenizer.json"
SAFETENSORS = "model.safetensors"
SETTINGS = (
    "1_Pooling/config.json",
    "config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer_config.json",
)
# int8 first. The order is the same on every machine, so that a store's vectors can move between them.
_PREFERRED_WEIGHTS = ("model_quantized", "model_int8", "model_quint8_avx2", "model_qint8_arm64", "model")

_HUB_ID = re.compile(r"(\w[\w.-]{0,95}(?:/\w[\w.-]{0,95})?)(?:@(\w[\w./-]{0,95}))?", re.ASCII)
_MANIFEST = ".manifest.json"
_PARTIAL = ".partial"


class ModelFiles(NamedTuple):
    """A model on disk. `weights` and the keys of `checksums` are paths within `folder`."""

    folder: Path
    weights: str
    checksums: dict[str, str]


class _Manifest(NamedTuple):
    commit: str
    checksums: dict[str, str]


_PINNED = {
    DEFAULT_MODEL: _Manifest(
        "751bff37182d3f1213fa05d7196b954e230abad9",
        {
            TOKENIZER: "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
            "onnx/model_quantized.onnx": DEFAULT_WEIGHTS_SHA256,
        },
    )
}


def cache_folder() -> Path:
    """Never taken from XDG_CACHE_HOME, which some MCP clients strip."""
    return Path(os.path.expanduser(os.environ.get("PERDURE_MODEL_CACHE") or "~/.cache/perdure/models"))


def parse_served(name: str) -> tuple[str, str] | None:
    """The model and the URL, if the name is that of a model on a server."""
    match = re.fullmatch(r"(.+?)@(https?://.+)", name)
    return (match[1], match[2]) if match else None


def is_local(name: str) -> bool:
    """Whether the model's files are present and valid, so that loading needs no download."""
    try:
        if not parse_served(name):
            locate(name, download=False)
    except ModelUnavailable:
        return False
    return True


def locate(name: str, *, download: bool = True) -> ModelFiles:
    """The verified files of a hub model (`owner/name[@revision]`) or of an absolute folder."""
    if os.path.isabs(name):
        return _read_folder(name)
    match = _HUB_ID.fullmatch(name)
    if not match or ".." in name:
        raise ModelUnavailable(
            f"{name[:200]!r} is not a model name. Give a hub id such as {DEFAULT_MODEL}, "
            "optionally with @revision, the absolute path of a folder, or NAME@URL for a model on a server."
        )
    repository, revision = match[1], match[2] or "main"
    version = _PINNED[name].commit if name in _PINNED else revision
    folder = cache_folder() / repository.replace("/", "--") / version.replace("/", "--")
    try:
        if files := _find_cached(name, folder):
            return files
        if not download:
            raise ModelUnavailable(
                f"The model {name} is not downloaded yet, or its files are damaged. "
                "Run `perdure index` while online to fetch it."
            )
        from perdure._embed.download import Hub

        # The pinned model is public, and an expired token would only get it refused.
        hub = Hub(name, repository, anonymous=name in _PINNED)
        with _lock_download(name, folder, timeout_seconds=hub.timeout_seconds + 2):
            return _find_cached(name, folder) or _download(name, revision, folder, hub)
    except OSError as error:
        raise ModelUnavailable(
            f"Cannot keep the model {name} in {cache_folder()}: {error.strerror or error}. "
            "Set PERDURE_MODEL_CACHE to a folder that you can write to and that has room."
        ) from error


def _read_folder(name: str) -> ModelFiles:
    folder = Path(name)
    try:
        present = os.listdir(folder)
        if (folder / "onnx").is_dir():
            present += [f"onnx/{file}" for file in os.listdir(folder / "onnx")]
        present += [file for file in SETTINGS if (folder / file).is_file()]
        checksums = {file: _hash_file(folder / file) for file in _list_needed(name, present)}
    except (OSError, ValueError) as error:
        raise ModelUnavailable(
            f"Cannot read the model folder {name} ({error}). Put it back, or choose another model."
        ) from error
    return ModelFiles(folder, _choose_weights(name, checksums), checksums)


def _choose_weights(name: str, files: Collection[str]) -> str:
    graphs = [file for file in files if re.fullmatch(r"(onnx/)?\w[^/]*\.onnx", file)]
    for stem in _PREFERRED_WEIGHTS:
        for file in (f"onnx/{stem}.onnx", f"{stem}.onnx"):
            if file in graphs:
                return file
    if not graphs and SAFETENSORS in files and "config.json" in files:
        return SAFETENSORS
    if not graphs:
        raise ModelUnavailable(
            f"The model {name} has no .onnx file, and no {SAFETENSORS} with a config.json. "
            f"Choose an ONNX export of it, as {DEFAULT_MODEL} is."
        )
    return min(graphs, key=lambda file: ("int8" not in file and "quant" not in file, file))


def _list_needed(name: str, files: Collection[str]) -> list[str]:
    weights = _choose_weights(name, files)
    if TOKENIZER not in files:
        raise ModelUnavailable(f"The model {name} has no {TOKENIZER}. Add one, or choose another model.")
    # A large graph keeps its tensors beside it.
    tensors = re.compile(re.escape(weights) + r"[._]data(_\d+)?")
    return sorted({weights, TOKENIZER} | {f for f in files if f in SETTINGS or tensors.fullmatch(f)})


def _hash_file(path: Path) -> str:
    status = path.stat()
    return _hash_version(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@functools.lru_cache(maxsize=64)
def _hash_version(path: Path, version: tuple[int, ...]) -> str:
    """Cached, because `is_local` and then loading would hash the file twice."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _is_valid(path: Path, sha256: str) -> bool:
    return path.is_file() and _hash_file(path) == sha256


def _read_manifest(name: str, folder: Path) -> _Manifest | None:
    if name in _PINNED:
        return _PINNED[name]
    try:
        commit, checksums = json.loads((folder / _MANIFEST).read_bytes())
        return _Manifest(commit, {file: checksums[file] for file in _list_needed(name, checksums)})
    except (FileNotFoundError, ValueError, TypeError, ModelUnavailable):
        return None  # Missing or damaged: the download writes a new one.


def _find_cached(name: str, folder: Path) -> ModelFiles | None:
    manifest = _read_manifest(name, folder)
    if manifest and all(_is_valid(folder / file, sha256) for file, sha256 in manifest.checksums.items()):
        return ModelFiles(folder, _choose_weights(name, manifest.checksums), manifest.checksums)
    return None


@contextlib.contextmanager
def _lock_download(name: str, folder: Path, timeout_seconds: float) -> Iterator[None]:
    """One process downloads. The others wait for as long as its file grows."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(str(folder / ".lock")) as lock:
        size, deadline = 0, time.monotonic() + timeout_seconds
        while not lock.acquire():
            with contextlib.suppress(FileNotFoundError):
                if (size_now := (folder / _PARTIAL).stat().st_size) != size:
                    size, deadline = size_now, time.monotonic() + timeout_seconds
            if time.monotonic() > deadline:
                raise ModelUnavailable(
                    f"Another process is downloading the model {name} and has stalled. "
                    "Check the connection and try again."
                )
            time.sleep(0.05)
        yield


def _download(name: str, revision: str, folder: Path, hub: "Hub") -> ModelFiles:
    # A repair keeps to the commit first fetched: newer weights would not match the store's vectors.
    if manifest := _read_manifest(name, folder):
        commit, expected = manifest
    else:
        commit, listed = hub.list_files(revision)
        expected = dict.fromkeys(_list_needed(name, listed), "")
    partial = folder / _PARTIAL
    try:
        for file, sha256 in expected.items():
            if not _is_valid(folder / file, sha256):
                hub.fetch(file, commit, sha256, partial)
                (folder / file).parent.mkdir(exist_ok=True)
                partial.replace(folder / file)
        checksums = {file: _hash_file(folder / file) for file in expected}
        with atomic_write(str(folder / _MANIFEST)) as manifest_file:
            os.fchmod(manifest_file.fileno(), 0o644)  # Several users may share a cache.
            manifest_file.write(json.dumps(_Manifest(commit, checksums)).encode())
    finally:
        partial.unlink(missing_ok=True)
    return ModelFiles(folder, _choose_weights(name, checksums), checksums)
