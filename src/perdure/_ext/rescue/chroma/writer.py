"""Write a new Chroma store. Only this module uses the chromadb package, and never its default embedder."""

import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perdure._base.errors import Error, InvalidInput, ModelUnavailable, StorageFailed
from perdure._base.records import Collection, Record
from perdure._base.serialization import json_text, to_json
from perdure._base.validation import content_id
from perdure._ext.rescue.job import Job, Source

Embed = Callable[[Sequence[str]], NDArray[np.float32]]

_WITHOUT_VECTORS_FILE = "without-vectors.jsonl"
_BATCH = 1000
_SAMPLE = 16
_SAME_MODEL = 0.9  # The cosine between a model's vector and its 8-bit version's is above 0.97.


class ChromaWriter:
    """Writes to a staging folder and then renames it, so the target is either absent or complete."""

    def __init__(self, folder: Path, embed: Embed | None, job: Job) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            import chromadb
        except ImportError:
            raise Error(
                "Writing a Chroma store needs chromadb. Install perdure with the extra `chroma`."
            ) from None
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InvalidInput(f"{folder} is not empty. Name a new or empty folder.")
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            self._staging = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
        except OSError as error:
            raise StorageFailed(f"{folder} cannot be written ({error.strerror}). Name another.") from error
        self._folder, self._embed, self._job = folder, embed, job
        self._settings = chromadb.config.Settings(anonymized_telemetry=False)
        self._client: Any = chromadb.PersistentClient(str(self._staging), self._settings)
        self._failure = chromadb.errors.ChromaError
        self._admin: Any = chromadb.AdminClient(self._client.get_settings())
        self._targets: dict[str, Any] = {}
        self._dimensions: dict[str, int | None] = {}
        self._waiting: dict[str, list[Record]] = {}
        self._samples: dict[str, list[Record]] = {}
        self.records: Counter[str] = Counter()

    def __enter__(self) -> "ChromaWriter":
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        try:
            if isinstance(error, self._failure):
                raise error
            if error is None:
                for name, records in self._waiting.items():
                    self._finish(name, records)
                self._client.close()
                self._staging.rename(self._folder)
        except (self._failure, OSError) as failure:
            raise StorageFailed(f"Chroma could not write {self._folder}: {failure}") from failure
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def open(self, collection: Collection) -> str:
        key = (collection.tenant, collection.database, collection.name)
        name = collection.name if collection.name not in self._targets else "/".join(key)
        if name in self._targets:
            return name
        self._dimensions[name] = collection.dimension
        with suppress(self._failure):  # It exists already.
            self._admin.create_tenant(collection.tenant)
        with suppress(self._failure):
            self._admin.create_database(collection.database, collection.tenant)
        self._client.set_tenant(collection.tenant, collection.database)
        allowed = _make_valid_name(collection.name)
        if allowed != collection.name:
            self._job.warnings.append(
                f"Chroma does not allow the name {collection.name!r}, so it is {allowed}."
            )
        metadata = {key: value for key, value in _flatten(collection.metadata).items() if key != "hnsw:space"}
        if "hnsw:space" in collection.metadata or collection.distance != "l2":
            metadata["hnsw:space"] = collection.distance
        self._targets[name] = self._client.get_or_create_collection(
            allowed, metadata=metadata or None, embedding_function=None
        )
        return name

    def write(self, records: list[Record], source: Source) -> int:
        """Write records of one collection. Those without a vector are handled at the end."""
        ready = []
        for record in records:
            if record.vector is None:
                self._waiting.setdefault(record.collection, []).append(record)
                continue
            ready.append(record)
            if record.text and len(samples := self._samples.setdefault(record.collection, [])) < _SAMPLE:
                samples.append(record)
        if ready:
            self._write(ready, np.array([record.vector for record in ready], np.float32))
        return len(ready)

    def _write(self, records: list[Record], vectors: NDArray[np.float32]) -> None:
        self._targets[records[0].collection].upsert(
            ids=[record.id for record in records],
            embeddings=vectors,
            documents=[record.text for record in records],
            uris=[record.source for record in records],
            metadatas=[_flatten(_build_metadata(record)) or None for record in records],
        )
        self.records[records[0].collection] += len(records)

    def _finish(self, name: str, records: list[Record]) -> None:
        """Chroma requires vectors. Embed these records if perdure's model made the other vectors."""
        with suppress(ModelUnavailable):
            if self._embed and self._is_our_model(self._embed, name):
                waiting = iter(records)
                while batch := list(islice(waiting, _BATCH)):
                    self._write(batch, self._embed([record.text or "" for record in batch]))
                self._job.warnings.append(
                    f"{name}: texts that got a vector from perdure's model: {len(records):,}."
                )
                return
        with (self._staging / _WITHOUT_VECTORS_FILE).open("a", encoding="utf-8") as file:
            file.writelines(json_text(to_json(record)) + "\n" for record in records)
        path = self._folder / _WITHOUT_VECTORS_FILE
        why = f"they have no vector and their model is not available; they are in {path}"
        self._job.add_lost_record(name, why, count=len(records))

    def _is_our_model(self, embed: Embed, name: str) -> bool:
        samples = self._samples.get(name)
        if not samples:  # There is no vector to compare, so check only the dimension.
            return name not in self.records and self._dimensions[name] in (None, embed(["a"]).shape[1])
        theirs = np.array([record.vector for record in samples], np.float32)
        ours = embed([record.text or "" for record in samples])
        return theirs.shape == ours.shape and bool(np.median((theirs * ours).sum(axis=1)) > _SAME_MODEL)


def _make_valid_name(name: str) -> str:
    if re.fullmatch(r"[a-zA-Z0-9][\w.-]{1,510}[a-zA-Z0-9]", name, re.A) and not re.search(
        r"\.\.|^[\d.]+$", name
    ):
        return name
    return f"{re.sub(r'[^a-zA-Z0-9]+', '-', name).strip('-')[:100] or 'collection'}-{content_id(name)[:6]}"


def _build_metadata(record: Record) -> dict[str, Any]:
    """Return the record's metadata, plus the fields that Chroma does not have."""
    shape = to_json(record)
    names = ["title", "tags", "project", "type", "importance", "confidence", "golden", "relations"]
    names += ["kind", "created", "updated"] if record.kind != "note" else []
    own = {f"perdure:{name}" if name in record.metadata else name: shape.get(name) for name in names}
    return {key: value for key, value in own.items() if value} | record.metadata


def _flatten(metadata: dict[str, Any]) -> dict[str, Any]:
    """Chroma holds scalars and lists of one type of scalar. Anything else becomes JSON text."""
    flat = {}
    for key, value in metadata.items():
        values = value if isinstance(value, list) else [value]
        is_supported = {type(one) for one in values} in ({str}, {int}, {float}, {bool})
        is_supported = is_supported and not any(
            isinstance(one, int) and one.bit_length() > 63 for one in values
        )
        if value is not None:
            flat[f"_{key}" if key.startswith(("#", "$", "chroma:")) or not key else key] = (
                value if is_supported else json_text(value)
            )
    return flat
