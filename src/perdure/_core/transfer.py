"""Export and import as JSON Lines (a header, then one record on each line), and export as Markdown."""

import codecs
import dataclasses
import gzip
import io
import json
import os
import pathlib
import warnings
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple, cast

from perdure._base import decoding, limits
from perdure._base.errors import Error, InvalidInput, NotFound, Notice, StorageFailed
from perdure._base.filters import Filter
from perdure._base.git import project_of
from perdure._base.paths import is_whole_file, is_within, real_path
from perdure._base.platform import atomic_write
from perdure._base.records import Collection, Record
from perdure._base.redaction import redact
from perdure._base.serialization import json_text, record_from_json, to_json
from perdure._core import (
    corrections,
    placement,
    privacy,
    projects,
    roots,
    search_cache,
    state,
    tombstones,
    writes,
)
from perdure._core.admission import Admission
from perdure._core.lookup import Path, to_list
from perdure._core.reports import ImportReport, RejectedLine
from perdure._core.roots import IMPORTED, IMPORTED_SEARCHED
from perdure._core.state import FileState, Gap
from perdure._ingest import exclusions
from perdure._ingest.split.passages import split_record
from perdure._storage import halves
from perdure._storage.protocol import Reader, RecordKey, SplitRecord, Storage, Writer

FORMAT = "perdure"
VERSION = 1
_SAMPLE_BYTES = 64 * 1024
# After this many bad lines and no good one, the file is taken to be in another format.
_MAX_LEADING_BAD_LINES = 1000


def export(storage: Storage, target: Path | IO[bytes]) -> int:
    with _open_for_writing(storage, target) as file, storage.read() as reader:
        keys = reader.record_keys(Filter()) if storage.machine else None  # A hidden twin does not count.
        count = reader.count(Filter()) if keys is None else len(keys)
        halves.require_whole(reader)
        kept = placement.list_kept(reader)
        _refuse_to_overwrite(target, count, reader.collections())
        header = {"format": FORMAT, "version": VERSION, "records": count, "collections": reader.collections()}
        header |= _describe_exclusions(reader)
        _write_line(file, header)
        for record in reader.records(Filter()):
            record.private |= record.id in kept
            _write_line(file, record)
    return count


def _refuse_to_overwrite(target: Path | IO[bytes], count: int, collections: list[Collection]) -> None:
    """A mistyped --store must not overwrite an earlier export."""
    if not isinstance(target, str | os.PathLike):
        return
    if not os.path.isfile(path := real_path(target)) or not os.path.getsize(path):
        return
    had_records, collection_ids = True, set()
    unreadable = (Error, OSError, ValueError, LookupError, TypeError, EOFError, zlib.error)
    with suppress(*unreadable), _open_for_reading(path, []) as text:
        header = json.loads(text.readline(limits.IMPORT_LINE_BYTES))
        had_records, collection_ids = bool(header["records"]), {one["id"] for one in header["collections"]}
    if had_records and not count:
        raise InvalidInput(f"The store is empty, so {target} was left as it is. Check --store.")
    if had_records and collection_ids and collection_ids.isdisjoint(one.id for one in collections):
        raise InvalidInput(f"{target} is an export of another store. Check --store, or name a new file.")


def _describe_exclusions(reader: Reader) -> dict[str, Any]:
    """Return the tombstones and capture settings, which a store that imports the records must also obey."""
    described = {
        "tombstones": tombstones.read_exportable(reader),
        "searched": [tombstones.hash_id(path) for path in search_cache.list_cached(reader)],
        "capture_off": privacy.read_off(reader),
        "capture_gaps": [list(gap) for gap in privacy.read_gaps(reader)],
    }
    return {name: value for name, value in described.items() if value}


def export_markdown(storage: Storage, folder: Path, project: str | None) -> int:
    """A file whose record has not changed is not touched, so that a commit shows only what is new.

    Inside a repository only that project's records are written, and never the global ones.
    """
    from perdure._ingest.readers.memory_files import to_markdown

    top = real_path(folder)
    if project is None and project_of(top):
        project = next(str(one) for one in (pathlib.Path(top), *pathlib.Path(top).parents) if one.is_dir())
    names = () if project is None else projects.resolve(storage, project)
    count = 0
    with storage.read() as reader:
        kept = placement.list_kept(reader)
        for record in reader.records(Filter(kinds=("memory", "session"), projects=names)):
            halves.require_whole(reader)
            if record.id in kept:  # The folder is often committed to a repository.
                continue
            name, text = to_markdown(redact(record))
            path = pathlib.Path(top, name)
            if corrections.get_target_id(record):
                continue
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                is_current = path.is_file() and path.read_bytes() == text.encode()
                if not is_current and corrections.has_correction(reader, record, str(path)):
                    notice = f"{path} has a correction, so it was kept. Index it, and approve or forget that."
                    warnings.warn(notice, Notice, stacklevel=3)
                    continue
                if not (is_current or corrections.is_copy_of(record, str(path))):
                    with atomic_write(str(path)) as file:
                        file.write(text.encode())
            except OSError as error:
                raise _make_write_error(str(path), error) from error
            count += 1
        _delete_forgotten_files(storage, reader, top)
    return count


def _delete_forgotten_files(storage: Storage, reader: Reader, folder: str) -> None:
    """Delete the files that an earlier export wrote for records which were forgotten since."""
    from perdure._ingest.readers import registry
    from perdure._ingest.readers.memory_files import to_markdown

    admission = Admission(storage, reader)
    for path in [one for kind in ("memories", "sessions") for one in pathlib.Path(folder, kind).glob("*.md")]:
        with suppress(registry.Unreadable):  # Then no export wrote it.
            [record] = registry.read(str(path)).records
            is_exported = record.kind in ("memory", "session") and path.match(to_markdown(record)[0])
            is_stored = reader.find(record.id, None, prefix=False, earlier=False)
            version = reader.last_version(RecordKey(record.collection, record.id))
            is_ours = is_exported and not (version and version.origin == "file")
            if is_ours and not is_stored and admission.check_forgotten(record, by_text=False):
                path.unlink()


def _write_line(file: IO[bytes], value: object) -> None:
    try:
        file.write(json_text(to_json(value)).encode() + b"\n")
    except OSError as error:  # Otherwise it would be reported as a failure of the store.
        raise _make_write_error("The export", error) from error


@contextmanager
def _open_for_writing(storage: Storage, target: Path | IO[bytes]) -> Iterator[IO[bytes]]:
    if isinstance(target, io.TextIOBase):
        raise InvalidInput('Open the file in binary mode ("wb"), or give its path.')
    if not isinstance(target, str | os.PathLike):
        yield target
        return
    is_special = os.path.exists(target) and not os.path.isfile(target)  # A pipe or a device.
    path = os.fspath(target) if is_special else real_path(target)
    if is_within(path, storage.folder) and os.path.basename(path).startswith("perdure.db"):
        raise InvalidInput(f"{path} is the store's own database. Export to another file.")
    try:
        with open(path, "wb") if is_special else atomic_write(path) as file:
            if path.endswith(".gz"):
                with gzip.GzipFile("", "wb", 6, file) as packed:
                    yield cast(IO[bytes], packed)
            else:
                yield file
    except OSError as error:
        raise _make_write_error(path, error) from error


def _make_write_error(what: str, error: OSError) -> StorageFailed:
    return StorageFailed(f"{what} cannot be written ({error.strerror}). Name a file in a folder with room.")


class _Line(NamedTuple):
    number: int
    entry: SplitRecord


class Import:
    """One run. Lines are committed in batches, and running it again adds nothing twice."""

    def __init__(self, storage: Storage, *, forgotten: bool = False) -> None:
        """With `forgotten`, records that were forgotten or purged in this store are imported too."""
        self._storage = storage
        self._includes_forgotten = forgotten
        self._headers: list[dict[str, Any]] = []
        self._excluded = 0
        self._searched: set[str] = set()
        self._placement = placement.Placement(storage)
        self._admissions: dict[Storage, Admission] = {}
        self._collections: dict[str, Collection] = {}
        self._rejected: list[RejectedLine] = []
        self._warnings: list[str] = []
        self._expected = 0
        self._older: Counter[str] = Counter()

    def run(self, source: Path | IO[bytes]) -> ImportReport:
        imported = accepted = 0
        with _open_for_reading(source, self._warnings) as text:
            for batch in writes.split_into_batches(
                self._read_entries(text), lambda line: writes.estimate_size(line.entry.record)
            ):
                before = len(self._rejected)
                imported += sum(self._save(half, part) for half, part in self._split(batch))
                accepted += len(batch) - (len(self._rejected) - before)
        self._create_collections()
        for header in self._headers:  # Last, so that they do not block the export's own records.
            self._import_exclusions(header)
        if self._excluded:
            self._warnings.append(
                f"{self._excluded:,} records were forgotten or kept out of this store, and stay out. "
                "`perdure import --forgotten` brings them in."
            )
        if missing := max(0, self._expected - accepted - len(self._rejected)):
            self._warnings.append(f"The export was made with {missing:,} more records. It may be cut short.")
        if count := self._older["kept"]:
            self._warnings.append(
                f"{count:,} conversations in the store are newer than the file's, and were kept."
            )
        if count := self._older["replaced"]:
            self._warnings.append(
                f"{count:,} records were replaced by older ones. `perdure undo ID` reverses that."
            )
        return ImportReport(
            imported,
            accepted - imported - self._excluded,
            sorted(self._rejected),
            self._warnings,
            0,
            self._excluded,
        )

    def _import_exclusions(self, header: dict[str, Any]) -> None:
        try:
            reasons = {str(key): str(reason) for key, reason in header.get("tombstones", {}).items()}
            off = {str(name): float(since) for name, since in header.get("capture_off", {}).items()}
            gaps = [
                (str(name), float(since), float(until))
                for name, since, until in header.get("capture_gaps", ())
            ]
        except (AttributeError, TypeError, ValueError):
            self._warnings.append("The header's list of what was kept out is damaged, and was not used.")
            return
        with halves.private(self._storage).write() as writer:
            tombstones.merge(writer, reasons)
            for name in privacy.adopt(writer, off, (Gap(*gap) for gap in gaps)):
                self._warnings.append(
                    f"Capture is off for {name or 'every project'}, as it was in the export."
                )

    def _split(self, batch: list[_Line]) -> Iterator[tuple[Storage, list[_Line]]]:
        """An export's records are placed like gathered ones. Other lines are the team's, as with `put`."""
        if not self._storage.machine:
            yield self._storage, batch
            return
        parts: dict[bool, list[_Line]] = {True: [], False: []}
        with halves.private(self._storage).read() as own:
            for number, (record, passages) in batch:
                record = roots.qualify_file_id(None, record)
                is_private = record.private or bool(own.get(record.collection, [record.id]))
                if self._headers and not is_private:
                    is_private = self._placement.is_private(
                        record, was_only_searched=self._was_searched(record)
                    )
                record = record if is_private else roots.qualify_file_id(self._storage.machine, record)
                parts[is_private].append(_Line(number, SplitRecord(record, passages)))
        yield from (
            (halves.choose(self._storage, is_private), part) for is_private, part in parts.items() if part
        )

    def _ensure_collection(self, writer: Writer, name: str) -> None:
        try:
            if name in self._collections:
                writes.ensure_collection(writer, self._collections[name])
        except InvalidInput as error:
            warning = f"The settings of a collection in the header were not used. {error}"
            self._warnings += [] if warning in self._warnings else [warning]

    def _create_collections(self) -> None:
        """Create the empty ones. In a team's store, one with only private records has a private name."""
        with halves.private(self._storage).read() as own:
            names = [
                name for name in self._collections if not (self._storage.machine and own.collection(name))
            ]
        if names:
            with self._storage.write() as writer:
                for name in names:
                    self._ensure_collection(writer, name)

    def _save(self, half: Storage, batch: list[_Line]) -> int:
        def reject(position: int, error: InvalidInput) -> None:
            self._rejected.append(RejectedLine(lines[position].number, str(error)))

        with half.write() as writer:
            admission = self._admissions.get(half) or self._admissions.setdefault(
                half, Admission(half, writer)
            )
            admission.refresh(writer)
            wanted = defaultdict(list)
            for _, (record, _) in batch:
                wanted[record.collection].append(record.id)
            for name in wanted:
                self._ensure_collection(writer, name)
            stored = {name: writer.get(name, ids) for name, ids in wanted.items()}
            lines = [line for line in batch if self._may_replace(admission, line, stored)]
            saved = writes.save(writer, [line.entry for line in lines], reject=reject)
            files = [
                one
                for one in saved
                if one.origin == "file" and is_whole_file(one) and os.path.isabs(one.source or "")
            ]
            stamps = {one.id: IMPORTED_SEARCHED if self._was_searched(one) else IMPORTED for one in files}
            states = {one.id: FileState(one.collection, stamps[one.id], None) for one in files}
            state.FILES.set(writer, states)
            return len(saved)

    def _was_searched(self, record: Record) -> bool:
        """The header says so. Format 1 also stored raw tool output, which no scan reads any more."""
        if not (self._headers and record.origin == "file" and (path := record.source)):
            return False
        return tombstones.hash_id(path) in self._searched or exclusions.is_raw_client_state(path)

    def _may_replace(self, admission: Admission, line: _Line, stored: dict[str, dict[str, Record]]) -> bool:
        """Whether to store the line. An older copy of a conversation would lose its newer turns for good."""
        record = line.entry.record
        old = stored[record.collection].get(record.id)
        # An export is matched by id too. In any other file, a forgotten id with new text is a new record.
        is_export = bool(self._headers)
        if not (old or self._includes_forgotten) and admission.check_copy(record, by_id=is_export):
            self._excluded += 1
            return False
        if old and old.golden and not record.golden:
            reason = f"{old.id} is a golden rule. To replace it, first run `perdure forget --force` on it."
            self._rejected.append(RejectedLine(line.number, reason))
            return False
        if not (old and old.updated and record.updated and record.updated < old.updated):
            return True
        self._older["kept" if old.kind == "session" else "replaced"] += 1
        return old.kind != "session"

    def _read_entries(self, text: IO[str]) -> Iterator[_Line]:
        has_valid_line = False
        for number, line in self._read_lines(text):
            if not has_valid_line and not self._rejected and line.lstrip().startswith("["):
                raise InvalidInput(
                    "The file is a JSON array, and import takes one object a line. "
                    "Convert it with `jq -c '.[]'`."
                )
            try:
                value = self._parse(line)
                if (
                    isinstance(value, dict)
                    and "format" in value
                    and not value.keys() & {"id", "text", "vector"}
                ):
                    self._read_header(value)
                else:
                    record = roots.qualify_file_id(self._storage.machine, record_from_json(value))
                    has_valid_line = True
                    if self._was_searched(record):  # That is no choice to keep it private for good.
                        record.private = False
                    yield _Line(number, SplitRecord(record, split_record(record)))
            except InvalidInput as error:
                self._rejected.append(RejectedLine(number, str(error)))
                if not has_valid_line and len(self._rejected) > _MAX_LEADING_BAD_LINES:
                    raise InvalidInput(
                        f"None of the first {_MAX_LEADING_BAD_LINES:,} lines is a record, so nothing was "
                        f"imported. Line {self._rejected[0].line}: {self._rejected[0].reason}"
                    ) from None

    def _read_lines(self, text: IO[str]) -> Iterator[tuple[int, str]]:
        number = 0
        try:
            while line := text.readline(limits.IMPORT_LINE_BYTES):
                number += 1
                if len(line) == limits.IMPORT_LINE_BYTES:
                    while line and not line.endswith("\n"):
                        line = text.readline(limits.MB)
                    reason = f"The line is over the limit of {limits.IMPORT_LINE_BYTES // limits.MB} MB."
                    self._rejected.append(RejectedLine(number, reason))
                elif not line.isspace():
                    yield number, line
        except (OSError, EOFError, zlib.error, UnicodeError) as error:
            self._rejected.append(
                RejectedLine(number + 1, f"The file cannot be read from here on ({error}).")
            )

    def _parse(self, line: str) -> Any:
        try:
            line.encode()
        except UnicodeEncodeError:
            raise InvalidInput("The line is not valid UTF-8. Save the file as UTF-8.") from None
        try:
            return json.loads(line.removeprefix("\ufeff"), strict=False)
        except json.JSONDecodeError as error:
            cause = f"{error.msg}, column {error.colno}"
        except (ValueError, RecursionError):
            cause = "it is nested too deep, or a number is too long"
        raise InvalidInput(f"The line is not valid JSON ({cause}). Write one whole object on each line.")

    def _read_header(self, header: dict[str, Any]) -> None:
        version, count, described = (
            header.get("version"),
            header.get("records", 0),
            header.get("collections", []),
        )
        if header["format"] != FORMAT or not isinstance(version, int) or not isinstance(count, int):
            raise InvalidInput("The line has no text or vector, and is not the header of a perdure export.")
        if version > VERSION:
            raise StorageFailed(
                f"The export has format {version}, from a newer perdure; this one reads up to format "
                f"{VERSION}. Upgrade perdure."
            )
        self._expected += count
        self._headers.append(header)
        self._searched.update(map(str, to_list(header.get("searched"))))
        names = {field.name for field in dataclasses.fields(Collection)}
        try:
            collections = [
                Collection(**{name: one[name] for name in one.keys() & names}) for one in described
            ]
        except (TypeError, AttributeError):
            raise InvalidInput("The header's collections must be a list of objects with a name.") from None
        self._collections |= {str(one.name): one for one in collections}
        if not self._storage.machine:
            self._create_collections()


@contextmanager
def _open_for_reading(source: Path | IO[bytes], warnings: list[str]) -> Iterator[IO[str]]:
    """Open the source as text. It may be gzipped, and have any line ends."""
    if not isinstance(source, str | os.PathLike):
        yield from _wrap_as_text(source, warnings)
        return
    if os.path.basename(path := real_path(source)).startswith("perdure.db"):
        raise InvalidInput(
            f"{path} is a store's database. Run `perdure export` on that store, and import that."
        )
    try:
        file = open(os.path.expanduser(source), "rb")  # noqa: SIM115
    except OSError as error:
        raise NotFound(f"{source} cannot be read ({error.strerror}). Name a file of JSON Lines.") from None
    with file:
        yield from _wrap_as_text(file, warnings)


def _wrap_as_text(file: Any, warnings: list[str]) -> Iterator[IO[str]]:
    if isinstance(file, io.TextIOBase):
        raise InvalidInput('Open the file in binary mode ("rb"), or give its path.')
    buffered = stream = io.BufferedReader(file, _SAMPLE_BYTES)
    try:
        sample = buffered.peek()
        if sample.startswith(b"\x1f\x8b"):
            stream = io.BufferedReader(gzip.GzipFile(fileobj=buffered))
            try:
                stream.peek()
            except (OSError, EOFError, zlib.error) as error:
                raise InvalidInput(f"The file cannot be unpacked ({error}). Export it again.") from None
        elif not _is_utf8(sample):
            yield io.StringIO(_decode_whole(buffered, warnings))
            return
        text = io.TextIOWrapper(stream, "utf-8", "surrogateescape")
        try:
            yield text
        finally:
            text.detach()
    finally:
        buffered.detach()  # The caller's file stays open.


def _is_utf8(sample: bytes) -> bool:
    """An export is always UTF-8, so that a damaged byte costs only its own line."""
    if sample.startswith(b'{"format": "perdure"'):
        return True
    try:
        return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError:
        return False


def _decode_whole(file: IO[bytes], warnings: list[str]) -> str:
    data = file.read(limits.DOCUMENT_FILE_BYTES + 1)
    if len(data) > limits.DOCUMENT_FILE_BYTES:
        raise InvalidInput("The file is not UTF-8, and is too large to convert. Save it as UTF-8.")
    text, notes = decoding.decode_as_is(data)
    warnings += [f"The file's encoding: {note}." for note in notes]
    return text
