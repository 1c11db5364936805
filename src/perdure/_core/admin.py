"""Administering a store: status, check, repair, backup and restore.

A damaged store cannot be opened, so `check`, `repair` and `restore` take its location instead.
"""

import os
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from perdure._base import failures, languages
from perdure._base.errors import Damaged, InvalidInput
from perdure._base.filters import Filter
from perdure._base.location import store_folder
from perdure._base.paths import real_path
from perdure._core import privacy, projects, roots
from perdure._core.lookup import Path
from perdure._core.reports import BackupReport, CheckReport, RepairReport, RestoreReport, Status
from perdure._ingest.split.passages import split_record
from perdure._storage.backends import open_storage, recovery_of
from perdure._storage.protocol import Reader, Storage

if TYPE_CHECKING:
    from perdure._embed.service import EmbeddingService

# A store is largely in other languages if this share of a sample of its records is.
_FOREIGN_SHARE = 1 / 3
_SAMPLED_RECORDS, _SAMPLE_PLACES = 10, 8


def check(location: Path | None = None, *, deep: bool = False) -> CheckReport:
    """Look for damage, changing nothing. `deep` also walks every tree and reads every snapshot."""
    folder = store_folder(location)
    found, warnings = recovery_of(folder).examine(folder, split_record, deep=deep)
    warnings += [failure.describe() for failure in failures.list_recent(folder)]
    return CheckReport(not found, [f"{problem} Run `perdure repair`." for problem in found], warnings)


def repair(location: Path | None = None) -> RepairReport:
    """Repair any damage, and keep the damaged files. Processes that have the store open keep working."""
    folder = store_folder(location)
    found, steps, losses = recovery_of(folder).repair(folder, split_record)
    with closing(open_storage(folder)) as storage, storage.read() as reader:
        records, pending = reader.count(Filter()), reader.pending()
    return RepairReport(not losses, losses, records, pending, found, steps)


def restore(location: Path | None, snapshot: Path) -> RestoreReport:
    """Restore a snapshot, for every process that has the store open. The previous contents are kept."""
    real_path(snapshot)
    folder = store_folder(location)
    return RestoreReport(*recovery_of(folder).restore(folder, os.path.expanduser(snapshot), split_record))


def backup(storage: Storage, destination: Path | None) -> BackupReport:
    if destination is None:
        return BackupReport(*storage.backup(None))
    path = real_path(destination)
    if os.fspath(destination).endswith(os.sep) and not os.path.isdir(path):
        raise InvalidInput(f"The folder {path} does not exist. Create it first.")
    return BackupReport(*storage.backup(path))


def read_status(storage: Storage, embeddings: "EmbeddingService") -> Status:
    from perdure._embed.model_files import is_local
    from perdure._embed.service import describe_model_change, describe_model_mismatch

    problems = []
    if blocker := storage.blocker():
        problems.append(f"Writers are blocked: the write lock is held by {blocker}. Resume it or end it.")
    with storage.read() as reader:
        kinds, pending, model = reader.kinds(), reader.pending(), reader.model()
        refused = embeddings.refusals.describe(reader)
        problems += projects.describe_ambiguous(reader)
        withheld = privacy.list_withheld(reader)
        collections = {one.name: reader.count(Filter(one.name)) for one in reader.collections()}
        problems += [
            f"{root.path} is unavailable. Its files stay in the index until `perdure roots --remove`."
            for root in roots.list_roots(reader)
            if not root.available
        ]
    suggestions = []
    with suppress(Damaged), storage.read() as reader:  # The read records the damage, which is reported below.
        suggestions = _suggest_model(reader, embeddings.model_name, kinds)
    if model and model.name != embeddings.model_name:
        problems.append(describe_model_mismatch(model.name, embeddings.model_name))
    elif (model or pending) and not is_local(embeddings.model_name):
        problems.append(
            f"The model {embeddings.model_name} is not on this machine, so search by meaning is not ready. "
            "`perdure index` fetches it."
        )
    problems += describe_model_change(model, pending) + refused
    copies = storage.backup_status()._asdict()
    problems += copies.pop("warnings") + [
        failure.describe() for failure in failures.list_recent(storage.folder)
    ]
    return Status(
        store=storage.location,
        machine=storage.machine,
        withheld=withheld,
        records=sum(kinds.values()),
        pending=pending,
        kinds=kinds,
        collections=collections,
        model=embeddings.model_name,
        bytes=storage.size(),
        problems=problems,
        suggestions=suggestions,
        **copies,
    )


def _suggest_model(reader: Reader, model: str, kinds: dict[str, int]) -> list[str]:
    from perdure._embed.coverage import MULTILINGUAL_MODEL, knows_only_english

    total = sum(kinds.values())
    step = max(_SAMPLED_RECORDS, -(-total // _SAMPLE_PLACES))
    foreign = [
        record.kind != "code" and languages.is_foreign(record.text[:2000])
        for offset in range(0, total, step)
        for record in reader.records(Filter(), limit=_SAMPLED_RECORDS, offset=offset)
        if record.text and record.vector is None
    ]
    if not foreign or sum(foreign) < _FOREIGN_SHARE * len(foreign) or not knows_only_english(model):
        return []
    return [
        f"Much of this store is not in English, the only language that the model {model} knows. That text is "
        f'found by keyword alone. For a multilingual model, set model = "{MULTILINGUAL_MODEL}" in '
        "config.toml, and run `perdure index`."
    ]
