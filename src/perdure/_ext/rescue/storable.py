"""What readers find, as it can be stored. A part that cannot be is given up, rather than the whole."""

from contextlib import suppress
from dataclasses import replace

from perdure._base.errors import InvalidInput
from perdure._base.records import Collection, Record
from perdure._base.validation import validate_metadata, validate_record, validate_vector
from perdure._ext.rescue.job import Job

_TITLE_CHARACTERS = 1000


def collection(found: Collection, job: Job) -> Collection:
    metadata, configuration = _values(found.metadata), _values(found.configuration)
    if dropped := len(found.metadata) + len(found.configuration) - len(metadata) - len(configuration):
        job.lose(f"{found.name}: values of its own metadata or settings that cannot be stored", count=dropped)
    return replace(found, metadata=metadata, configuration=configuration)


def record(found: Record, job: Job) -> Record | None:
    with suppress(InvalidInput):
        return validate_record(found)
    name, vector, text = found.collection, found.vector, found.text
    try:
        if vector is not None:
            validate_vector(vector)
    except InvalidInput:
        job.lose_vector(name, "they are not lists of finite numbers", found.id)
        vector = None
    metadata = _values(found.metadata)
    if dropped := len(found.metadata) - len(metadata):
        job.lose(f"{name}: metadata values that cannot be stored", found.id, dropped)
    if isinstance(text, str):  # Half of a surrogate pair, as JavaScript leaves when it cuts a text.
        text = text.encode(errors="replace").decode()
    elif text is None and vector is None and metadata:
        text = ""
    title = found.title and found.title[:_TITLE_CHARACTERS]
    if found.title and title != found.title and found.title not in str(text):
        job.lose(f"{name}: titles that were cut to {_TITLE_CHARACTERS:,} characters", found.id)
    try:
        return validate_record(replace(found, text=text, vector=vector, metadata=metadata, title=title))
    except InvalidInput as error:
        cause = str(error).partition(". ")[0].rstrip(".")
        job.lose_record(name, f"they cannot be stored ({cause})", found.id)
        return None


def _values(metadata: dict[str, object]) -> dict[str, object]:
    kept: dict[str, object] = {}
    for key, value in metadata.items():
        with suppress(InvalidInput):
            kept |= validate_metadata({key: value})
    return kept
