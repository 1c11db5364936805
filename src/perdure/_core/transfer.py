"""Export and import as JSON Lines: a header, then one record a line."""

import codecs
import dataclasses
import gzip
import io
import json
import os
import pathlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple, cast

from perdure._base import limits
from perdure._base.errors import Error, InvalidInput, NotFound, StorageFailed
from perdure._base.filters import Filter
from perdure._base.git import project_of
from perdure._base.paths import is_whole_file, is_within, real_path
from perdure._base.platform import atomic_write
from perdure._base.records import Collection, Record
from perdure._base.redaction import redact
from perdure._base.serialization import json_text, record_from_json, to_json
from perdure._core import privacy, projects, roots, search_cache, state, tombstones, writes
from perdure._core.admission import Admission
from perdure._core.lookup import Path, one_or_many
from perdure._core.reports import ImportReport, RejectedLine
from perdure._core.roots import IMPORTED, FileState
from perdure._ingest import private
from perdure._ingest.split.passages import split_record
from perdure._storage.protocol import Reader, RecordKey, SplitRecord, Storage

FORMAT = "perdure"
VERSION = 1
# Past this many bad lines and no good one, the file is something else.
_MOST_REJECTED_AT_FIRST = 1000


def export(storage: Storage, target: Path | IO[bytes]) -> int:
    with _opened_for_writing(storage, target) as file, storage.read() as reader:
        count = reader.count(Filter())
        _refuse_to_overwrite(target, count, reader.collections())
        header = {"format": FORMAT, "version": VERSION, "records": count, "collections": reader.collections()}
        header |= _describe_kept_out(reader)
        _write_line(file, header)
        for record in reader.records(Filter()):
            _write_line(file, record)
    return count


def _refuse_to_overwrite(target: Path | IO[bytes], count: int, collections: list[Collection]) -> None:
    """A mistyped --store must not cost an earlier export."""
    if not isinstance(target, str | os.PathLike):
        return
    if not os.path.isfile(path := real_path(target)) or not os.path.getsize(path):
        return
    had_records, theirs = True, set()
    unreadable = (Error, OSError, ValueError, LookupError, TypeError, EOFError, zlib.error)
    with suppress(*unreadable), _opened_for_reading(path) as text:
        header = json.loads(text.readline(limits.IMPORT_LINE_BYTES))
        had_records, theirs = bool(header["records"]), {one["id"] for one in header["collections"]}
    if had_records and not count:
        raise InvalidInput(f"The store is empty, so {target} was left as it is. Check --store.")
    if had_records and theirs and theirs.isdisjoint(one.id for one in collections):
        raise InvalidInput(f"{target} is an export of another store. Check --store, or name a new file.")


def _describe_kept_out(reader: Reader) -> dict[str, Any]:
    """What must stay out of a store that imports this one's records, too."""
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
    from perdure._ingest.readers.markdown_export import to_markdown

    top = real_path(folder)
    if project is None and project_of(top):
        project = next(str(one) for one in (pathlib.Path(top), *pathlib.Path(top).parents) if one.is_dir())
    names = () if project is None else projects.resolve(storage, project)
    count = 0
    with storage.read() as reader:
        for record in reader.records(Filter(kinds=("memory", "session"), projects=names)):
            name, text = to_markdown(redact(record))
            path = pathlib.Path(top, name)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                if record.source != str(path) and not (path.is_file() and path.read_bytes() == text.encode()):
                    with atomic_write(str(path)) as file:
                        file.write(text.encode())
            except OSError as error:
                raise _cannot_write(str(path), error) from error
            count += 1
        _delete_forgotten_files(storage, reader, top)
    return count


def _delete_forgotten_files(storage: Storage, reader: Reader, folder: str) -> None:
    """Delete the files that an earlier export wrote for records which were forgotten since."""
    from perdure._ingest.readers import registry
    from perdure._ingest.readers.markdown_export import to_markdown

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
    except OSError as error:  # Said here, or it would be taken for a failure of the store.
        raise _cannot_write("The export", error) from error


@contextmanager
def _opened_for_writing(storage: Storage, target: Path | IO[bytes]) -> Iterator[IO[bytes]]:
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
        raise _cannot_write(path, error) from error


def _cannot_write(what: str, error: OSError) -> StorageFailed:
    return StorageFailed(f"{what} cannot be written ({error.strerror}). Name a file in a folder with room.")


class _Line(NamedTuple):
    number: int
    entry: SplitRecord


class Import:
    """One run. Lines are committed in batches, and running it again adds nothing twice."""

    def __init__(self, storage: Storage, *, forgotten: bool = False) -> None:
        """With `forgotten`, records that were forgotten or purged in this store are imported too."""
        self._storage = storage
        self._takes_forgotten = forgotten
        self._headers: list[dict[str, Any]] = []
        self._kept_out = 0
        self._searched: set[str] = set()
        with storage.read() as reader:
            self._admission = Admission(storage, reader)
        self._rejected: list[RejectedLine] = []
        self._warnings: list[str] = []
        self._promised = 0
        self._older: Counter[str] = Counter()

    def run(self, source: Path | IO[bytes]) -> ImportReport:
        imported = accepted = 0
        with _opened_for_reading(source) as text:
            for batch in writes.batches(self._entries(text), lambda line: writes.weight(line.entry.record)):
                before = len(self._rejected)
                imported += self._save(batch)
                accepted += len(batch) - (len(self._rejected) - before)
        for header in self._headers:  # Last, so that they do not bar the export's own records.
            self._adopt_kept_out(header)
        if self._kept_out:
            self._warnings.append(
                f"{self._kept_out:,} records were forgotten or kept out of this store, and stay out. "
                "`perdure import --forgotten` brings them in."
            )
        if missing := max(0, self._promised - accepted - len(self._rejected)):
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
            accepted - imported - self._kept_out,
            sorted(self._rejected),
            self._warnings,
            0,
            self._kept_out,
        )

    def _adopt_kept_out(self, header: dict[str, Any]) -> None:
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
        with self._storage.write() as writer:
            tombstones.merge(writer, reasons)
            for name in privacy.adopt(writer, off, (privacy.Gap(*gap) for gap in gaps)):
                self._warnings.append(
                    f"Capture is off for {name or 'every project'}, as it was in the export."
                )

    def _save(self, batch: list[_Line]) -> int:
        def reject(position: int, error: InvalidInput) -> None:
            self._rejected.append(RejectedLine(lines[position].number, str(error)))

        with self._storage.write() as writer:
            self._admission.refresh(writer)
            wanted = defaultdict(list)
            for _, (record, _) in batch:
                wanted[record.collection].append(record.id)
            stored = {name: writer.get(name, ids) for name, ids in wanted.items()}
            lines = [line for line in batch if self._may_replace(line, stored)]
            saved = writes.save(writer, [line.entry for line in lines], reject=reject)
            files = [
                one
                for one in saved
                if one.origin == "file" and is_whole_file(one) and os.path.isabs(one.source or "")
            ]
            writer.set_state(
                state.FILES, {one.id: FileState(one.collection, IMPORTED, None) for one in files}
            )
            return len(saved)

    def _may_replace(self, line: _Line, stored: dict[str, dict[str, Record]]) -> bool:
        """A conversation that has grown since would lose turns that no later capture brings back."""
        record = line.entry.record
        old = stored[record.collection].get(record.id)
        # Nobody chose an export's lines. In another file, a forgotten id with new text is a new record.
        is_export = bool(self._headers)
        if not (old or self._takes_forgotten) and self._admission.check_copy(record, by_id=is_export):
            self._kept_out += 1
            return False
        if old and old.golden and not record.golden:
            reason = f"{old.id} is a golden rule. To replace it, first run `perdure forget --force` on it."
            self._rejected.append(RejectedLine(line.number, reason))
            return False
        if not (old and old.updated and record.updated and record.updated < old.updated):
            return True
        self._older["kept" if old.kind == "session" else "replaced"] += 1
        return old.kind != "session"

    def _entries(self, text: IO[str]) -> Iterator[_Line]:
        any_good = False
        for number, line in self._lines(text):
            if not any_good and not self._rejected and line.lstrip().startswith("["):
                raise InvalidInput(
                    "The file is a JSON array, and import takes one object a line. "
                    "Convert it with `jq -c '.[]'`."
                )
            try:
                shape = self._parsed(number, line)
                if (
                    isinstance(shape, dict)
                    and "format" in shape
                    and not shape.keys() & {"id", "text", "vector"}
                ):
                    self._read_header(shape)
                else:
                    record = roots.as_held_by(self._storage.machine, record_from_json(shape))
                    any_good = True
                    if self._headers and (refusal := self._admission.check_sharing(record)):
                        raise InvalidInput(f"Your {refusal.reason}.")
                    if self._storage.machine and self._is_private_file(record):
                        raise InvalidInput(
                            "The file is private or was only searched. `perdure index` shares it."
                        )
                    yield _Line(number, SplitRecord(record, split_record(record)))
            except InvalidInput as error:
                self._rejected.append(RejectedLine(number, str(error)))
                if not any_good and len(self._rejected) > _MOST_REJECTED_AT_FIRST:
                    raise InvalidInput(
                        f"None of the first {_MOST_REJECTED_AT_FIRST:,} lines is a record, so nothing was "
                        f"imported. Line {self._rejected[0].line}: {self._rejected[0].reason}"
                    ) from None

    def _is_private_file(self, record: Record) -> bool:
        if not (self._headers and record.origin == "file" and record.source):
            return False
        return tombstones.hash_id(record.source) in self._searched or private.is_raw_client_state(
            record.source
        )

    def _lines(self, text: IO[str]) -> Iterator[tuple[int, str]]:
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

    def _parsed(self, number: int, line: str) -> Any:
        try:
            line.encode()
        except UnicodeEncodeError:
            if not any("Windows-1252" in warning for warning in self._warnings):
                self._warnings.append(
                    f"Lines that are not UTF-8, from {number} on, were read as Windows-1252."
                )
            line = line.encode(errors="surrogateescape").decode("cp1252", errors="surrogateescape")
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
        self._promised += count
        self._headers.append(header)
        self._searched.update(map(str, one_or_many(header.get("searched"))))
        names = {field.name for field in dataclasses.fields(Collection)}
        try:
            collections = [
                Collection(**{name: one[name] for name in one.keys() & names}) for one in described
            ]
        except (TypeError, AttributeError):
            raise InvalidInput("The header's collections must be a list of objects with a name.") from None
        for collection in collections:
            with self._storage.write() as writer:
                try:
                    writes.ensure_collection(writer, collection)
                except InvalidInput as error:
                    self._warnings.append(
                        f"The settings of a collection in the header were not used. {error}"
                    )


@contextmanager
def _opened_for_reading(source: Path | IO[bytes]) -> Iterator[IO[str]]:
    """The source as text, whether it is gzipped, UTF-8 or UTF-16, with any line ends."""
    if not isinstance(source, str | os.PathLike):
        yield from _as_text(source)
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
        yield from _as_text(file)


def _as_text(file: Any) -> Iterator[IO[str]]:
    if isinstance(file, io.TextIOBase):
        raise InvalidInput('Open the file in binary mode ("rb"), or give its path.')
    buffered = stream = io.BufferedReader(file)
    try:
        if buffered.peek(2).startswith(b"\x1f\x8b"):
            stream = io.BufferedReader(gzip.GzipFile(fileobj=buffered))
        try:
            encoding = json.detect_encoding(stream.peek(4)[:4])
        except (OSError, EOFError, zlib.error) as error:
            raise InvalidInput(f"The file cannot be unpacked ({error}). Export it again.") from None
        errors = "surrogateescape" if codecs.lookup(encoding).name.startswith("utf-8") else "strict"
        text = io.TextIOWrapper(stream, encoding, errors)
        try:
            yield text
        finally:
            text.detach()
    finally:
        buffered.detach()  # The caller's file stays open.
