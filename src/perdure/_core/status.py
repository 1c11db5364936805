"""What a store holds, and what ails it."""

from perdure._base import failures
from perdure._base.filters import Filter
from perdure._core import privacy, projects, roots
from perdure._core.reports import Status
from perdure._embed.model_files import is_local
from perdure._embed.service import EmbeddingService, changing, mismatch
from perdure._storage.protocol import Storage


def status(storage: Storage, meaning: EmbeddingService) -> Status:
    problems = []
    if blocker := storage.blocker():
        problems.append(f"Writers are blocked: the write lock is held by {blocker}. Resume it or end it.")
    with storage.read() as reader:
        kinds, pending, model = reader.kinds(), reader.pending(), reader.model()
        refused = meaning.refusals.describe(reader)
        problems += projects.describe_ambiguous(reader)
        withheld = privacy.list_withheld(reader)
        collections = {one.name: reader.count(Filter(one.name)) for one in reader.collections()}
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
