"""Administering a store: status, check, repair, backup and restore.

A damaged store cannot be opened, so `check`, `repair` and `restore` take its location instead.
"""

import glob
import os
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from perdure._base import failures, languages
from perdure._base.errors import Damaged, Error, InvalidInput, NotAllowed, NotFound
from perdure._base.filters import Filter
from perdure._base.location import PRIVATE_PREFIX, is_team_folder, locate_private_half, store_folder
from perdure._base.paths import is_within, real_path
from perdure._base.validation import abbreviate
from perdure._core import privacy, projects, roots, state
from perdure._core.lookup import Path
from perdure._core.opening import open_store
from perdure._core.reports import BackupReport, CheckReport, RepairReport, RestoreReport, Status
from perdure._ingest.split.passages import split_record
from perdure._storage import backup_paths, halves
from perdure._storage.backends import recovery_of
from perdure._storage.protocol import Reader, Snapshot, Storage, Unreachable

if TYPE_CHECKING:
    from perdure._embed.service import EmbeddingService

# A store is largely in other languages if this share of a sample of its records is.
_FOREIGN_SHARE = 1 / 3
_SAMPLED_RECORDS, _SAMPLE_PLACES = 10, 8
_PRIVATE_SUFFIX = ".private.db"


def _find_private_half(folder: str) -> str | None:
    path = is_team_folder(folder) and locate_private_half(folder)
    return os.path.realpath(path) if path and os.path.isdir(path) else None


def _list_halves(folder: str) -> list[tuple[str, str]]:
    """The folder of each half, the private one first, with the words that start a report about it."""
    own = _find_private_half(folder)
    return [*([(own, "In the private half: ")] if own else []), (folder, "")]


def _list_failures(folder: str) -> list[failures.Failure]:
    return [one for half, _ in _list_halves(folder) for one in failures.list_recent(half)]


def _add_outcome(error: Error, folder: str, outcome: str) -> Error:
    return type(error)(f"{error} {outcome}") if _find_private_half(folder) else error


def check(location: Path | None = None, *, deep: bool = False) -> CheckReport:
    """Look for damage, changing nothing. `deep` also walks every tree and reads every snapshot."""
    folder = store_folder(location)
    found: list[str] = []
    warnings: list[str] = []
    for half, label in _list_halves(folder):
        try:
            checked = recovery_of(half).examine(half, split_record, deep=deep)
        except Unreachable as error:
            if not found:
                raise _add_outcome(error, folder, "The private half is sound.") from None
            warnings.append(f"The team's half was not checked. {error}")
        else:
            found += [label + one for one in checked.problems]
            warnings += [label + one for one in checked.warnings]
    warnings += [failure.describe() for failure in _list_failures(folder)]
    return CheckReport(not found, [f"{problem} Run `perdure repair`." for problem in found], warnings)


def repair(location: Path | None = None) -> RepairReport:
    """Repair any damage, and keep the damaged files. Processes that have the store open keep working."""
    folder = store_folder(location)
    found, steps, losses = list[str](), list[str](), list[str]()
    for half, label in _list_halves(folder):
        try:
            repaired = recovery_of(half).repair(half, split_record)
        except (NotAllowed, Unreachable) as error:
            if not found:
                raise _add_outcome(error, folder, "The private half is sound.") from None
            steps.append(f"The team's half was left as it is. {error}")
        else:
            for lines, more in zip((found, steps, losses), repaired, strict=True):
                lines += [label + one for one in more]
    with closing(open_store(folder)) as storage, storage.read() as reader:
        records, pending = reader.count(Filter()), reader.pending()
    return RepairReport(not losses, losses, records, pending, found, steps)


def restore(location: Path | None, snapshot: Path) -> RestoreReport:
    """Restore a snapshot, for every process that has the store open. The previous contents are kept."""
    path, folder = real_path(snapshot), store_folder(location)
    if is_team_folder(folder) and _is_private_snapshot(folder, path):
        if not _find_private_half(folder):
            open_store(folder).close()
        folder = os.path.realpath(locate_private_half(folder))
    return RestoreReport(*recovery_of(folder).restore(folder, os.path.expanduser(snapshot), split_record))


def _is_private_snapshot(folder: str, path: str) -> bool:
    own = _find_private_half(folder)
    return path.endswith(_PRIVATE_SUFFIX) or bool(own and is_within(path, own))


def backup(storage: Storage, destination: Path | None) -> BackupReport:
    """A team's backup may go to colleagues, so the private half gets a file of its own."""
    path = None if destination is None else real_path(destination)
    if path and destination and os.fspath(destination).endswith(os.sep) and not os.path.isdir(path):
        raise InvalidInput(f"The folder {path} does not exist. Create it first.")
    if not storage.machine:
        return BackupReport(*storage.backup(path))
    try:
        theirs = storage.backup(path)
    except (NotAllowed, Unreachable) as error:
        own = _back_up_private(storage, path)
        raise type(error)(f"{error} Only your private half was saved, in {own.path}.") from None
    own = _back_up_private(storage, path and theirs.path)  # Even with no records it has roots and pauses.
    return BackupReport(*theirs, own.path, own.records)


def _back_up_private(storage: Storage, path: str | None) -> Snapshot:
    if path and os.path.isdir(path):
        path = os.path.join(path, backup_paths.stamp())
    return halves.private(storage).backup(path and path.removesuffix(".zip") + _PRIVATE_SUFFIX)


def _list_other_halves(storage: Storage) -> list[str]:
    """A machine gets a new name, and so a new private half, when its host's name changes."""
    own = locate_private_half(storage.folder)
    return [
        f"{path} is the private half of a machine with another name. If that was this one, "
        f"`perdure export --store {path} | perdure import -` brings its records here."
        for path in sorted(glob.glob(os.path.join(glob.escape(storage.folder), f"{PRIVATE_PREFIX}*")))
        if path != own
    ]


def drop_collection(storage: Storage, name: str) -> None:
    """The team's part goes first, so that nothing is deleted if that is refused."""
    with storage.read() as reader:
        is_found = reader.collection(name)
        halves.require_whole(reader)
        if not is_found:
            raise NotFound(f"There is no collection {abbreviate(name)}. `perdure collections` lists them.")
    with halves.private(storage).read() as reader:
        _require_no_rule(reader, name)
    for half in reversed(halves.list_all(storage)):
        with half.write() as writer:
            if any(one.name == name for one in writer.collections()):
                _require_no_rule(writer, name)
                state.drop_for_collection(writer, name)
                writer.drop_collection(name)


def _require_no_rule(reader: Reader, collection: str) -> None:
    for rule in reader.records(Filter(collection, kinds=("memory",), golden=True), limit=1):
        raise NotAllowed(f"It holds the golden rule {rule.id}. Forget that first, with force.")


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
        problems += halves.describe_missing(reader)
        collections = {one.name: reader.count(Filter(one.name)) for one in reader.collections()}
        problems += [
            f"{root.path} is unavailable. Its files stay in the index until `perdure roots --remove`."
            for root in roots.list_roots(reader)
            if not root.available
        ]
    suggestions = []
    with suppress(Damaged), storage.read() as reader:  # The read records the damage, which is reported below.
        suggestions = _suggest_model(reader, embeddings.model_name, kinds)
    private_records = 0
    if storage.machine:
        suggestions += _list_other_halves(storage)
        with halves.private(storage).read() as reader:
            private_records = reader.count(Filter())
    if model and model.name != embeddings.model_name:
        problems.append(describe_model_mismatch(model.name, embeddings.model_name))
    elif (model or pending) and not is_local(embeddings.model_name):
        problems.append(
            f"The model {embeddings.model_name} is not on this machine, so search by meaning is not ready. "
            "`perdure index` fetches it."
        )
    problems += describe_model_change(model, pending) + refused
    copies = storage.backup_status()._asdict()
    problems += copies.pop("warnings") + [failure.describe() for failure in _list_failures(storage.folder)]
    return Status(
        store=storage.location,
        machine=storage.machine,
        withheld=withheld,
        records=sum(kinds.values()),
        private_records=private_records,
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
