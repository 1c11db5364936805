"""What hooks have handed to agents, with the text behind each id, for a person to judge."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from perdure._base.records import Kind, Record
from perdure._core import muting, recall_log
from perdure._core.browse import is_current
from perdure._core.muting import Lines, Muted, Mutes
from perdure._ingest.split.passages import split_record
from perdure._ingest.transcripts.exchanges import Exchange, parse_exchanges
from perdure._ingest.transcripts.turns import unescape_headings
from perdure._storage.protocol import Reader, Storage

_TEXT_CHARACTERS, _REQUEST_CHARACTERS = 3000, 400
# A client stamps a prompt at about the time when it runs the hook.
_PROMPT_MARGIN = timedelta(seconds=15)


@dataclass(frozen=True, slots=True)
class Quotation:
    """A memory, an exchange of a session or a passage of a file, as it is now."""

    id: str
    collection: str
    kind: Kind
    title: str | None
    source: str | None
    lines: Lines
    request: str
    """What the user asked in the exchange."""
    text: str
    digest: str
    """Give it to `mute`, which then refuses lines that have changed meanwhile."""
    golden: bool
    is_superseded: bool
    has_changed: bool
    """Whether the record was edited after it was handed over."""
    muted: Muted | None


@dataclass(frozen=True, slots=True)
class QuotedRecall:
    time: datetime
    session: str
    event: str
    title: str | None
    """The session's. None if it was not captured."""
    prompt: str | None
    quotations: list[Quotation]
    missing: int
    """How many more were handed over, and are no longer in the store."""


@dataclass(frozen=True, slots=True)
class RecallPage:
    recalls: list[QuotedRecall]
    total: int


def list_recalls(storage: Storage, session: str | None, limit: int, offset: int) -> RecallPage:
    """Newest first."""
    entries = recall_log.list_entries(storage.folder, session)
    with storage.read() as reader:
        quoter = _Quoter(reader)
        return RecallPage(list(map(quoter.quote_recall, entries[offset : offset + limit])), len(entries))


def list_muted(storage: Storage) -> list[Quotation]:
    """All that is marked as wrong or stale, the newest mark first."""
    with storage.read() as reader:
        quoter, mutes = _Quoter(reader), muting.MUTES.list(reader)
        found = (
            quoter.quote_mute(key, mutes[key]) for key in sorted(mutes, key=lambda key: -mutes[key].time)
        )
        return [one for one in found if one]


class _Quoter:
    """Reads and parses each record once."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._mutes = reader, Mutes(reader)
        self._records: dict[str, Record | None] = {}
        self._exchanges: dict[str, list[Exchange]] = {}

    def quote_recall(self, entry: recall_log.Entry) -> QuotedRecall:
        time, session = datetime.fromtimestamp(entry.time).astimezone(), self._find(entry.session)
        found = [self._quote_item(id, part) for id, part in entry.items]
        distinct = {(one.id, one.lines): one for one in found if one}
        asked = self._parse(session) if session and entry.event == "prompt" else []
        delays = {abs(one.time - time): one.request for one in asked if one.time}
        is_known = delays and min(delays) < _PROMPT_MARGIN
        prompt = _shorten(delays[min(delays)], _REQUEST_CHARACTERS) if is_known else None
        title = session.title if session else None
        quotations = list(distinct.values())
        return QuotedRecall(time, entry.session, entry.event, title, prompt, quotations, found.count(None))

    def quote_mute(self, key: str, mute: muting.Mute) -> Quotation | None:
        places = [one.lines for one in self._mutes.locate(mute.collection, mute.id) if one.key == key]
        record = self._reader.get(mute.collection, [mute.id]).get(mute.id)
        return self._quote(record, places[0], has_changed=False) if record and places else None

    def _quote_item(self, id: str, part: str) -> Quotation | None:
        """A session's part ends in an exchange's line. Any other has the record's time, and then a line."""
        if (record := self._find(id)) is None:
            return None
        stamp, _, number = part.rpartition(" ")
        line = int(number) if number.isdecimal() else 1
        is_edited = record.kind != "session" and bool(
            record.updated and stamp != str(record.updated.timestamp())
        )
        if record.kind == "memory":
            return self._quote(record, None, has_changed=is_edited)
        parts = self._parse(record) if record.kind == "session" else split_record(record)
        spans = [(one.first_line, one.last_line) for one in parts]
        before = [span for span in spans if span[0] <= line] or spans[:1]
        return self._quote(record, before[-1], has_changed=is_edited) if before else None

    def _quote(self, record: Record, lines: Lines | None, *, has_changed: bool) -> Quotation:
        first, last = lines = muting.trim(record, lines)
        chosen = (record.text or "").split("\n")[first - 1 : last]
        request, text = "", "\n".join(chosen)
        for exchange in self._parse(record) if record.kind == "session" else ():
            if exchange.first_line == first and (exchange.request or exchange.conclusion):
                request, text = unescape_headings(exchange.request), exchange.conclusion
        return Quotation(
            id=record.id,
            collection=record.collection,
            kind=record.kind,
            title=record.title,
            source=record.source,
            lines=lines,
            request=_shorten(request, _REQUEST_CHARACTERS),
            text=_shorten(text, _TEXT_CHARACTERS),
            digest=muting.compute_digest(chosen),
            golden=record.golden,
            is_superseded=not is_current(self._reader, record),
            has_changed=has_changed,
            muted=self._mutes.find(record, lines),
        )

    def _find(self, id: str) -> Record | None:
        if id not in self._records:
            keys = self._reader.find(id, None, prefix=False, earlier=False) if id else []
            self._records[id] = self._reader.get(keys[0].collection, [id]).get(id) if keys else None
        return self._records[id]

    def _parse(self, session: Record) -> list[Exchange]:
        if session.id not in self._exchanges:
            self._exchanges[session.id] = parse_exchanges(session.text or "")
        return self._exchanges[session.id]


def _shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"
