"""What a store holds, and what ails it."""

from perdure._base import failures
from perdure._base.filters import Selection
from perdure._search.meaning import Meaning, changing, mismatch
from perdure._search.models.model_files import is_local
from perdure._storage.protocol import Storage
from perdure._store import projects, sharing
from perdure._store.files import roots
from perdure._store.reports import Status


def status(storage: Storage, meaning: Meaning) -> Status:
    problems = []
    if blocker := storage.blocker():
        problems.append(f"Writers are blocked: the write lock is held by {blocker}. Resume it or end it.")
    with storage.read() as reader:
        kinds, pending, model = reader.kinds(), reader.pending(), reader.model()
        refused = meaning.refusals.describe(reader)
        problems += projects.describe_ambiguous(reader)
        withheld = sharing.withheld(reader)
        collections = {one.name: reader.count(Selection(one.name)) for one in reader.collections()}
        problems += [
            f"{root.path} is unavailable. Its files stay in the index until `perdure roots --remove`."
            for root in roots.list_roots(reader)
            if not root.available
        ]
    if model and model.name != meaning.model_name:
        problems.append(mismatch(model.name, meaning.model_name))
    elif (model or pending) and not is_local(meaning.model_name):
        problems.append(
            f"The model {meaning.model_name} is not on this machine, so search by meaning is not ready. "
            "`perdure index` fetches it."
        )
    problems += changing(model, pending) + refused
    copies = storage.copies()._asdict()
    problems += copies.pop("warnings") + [failure.describe() for failure in failures.recent(storage.folder)]
    return Status(
        store=storage.location,
        machine=storage.machine,
        withheld=withheld,
        records=sum(kinds.values()),
        pending=pending,
        kinds=kinds,
        collections=collections,
        model=meaning.model_name,
        bytes=storage.size(),
        problems=problems,
        **copies,
    )
