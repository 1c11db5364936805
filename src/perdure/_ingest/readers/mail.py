"""Reads one mail message into a record: its people, date and thread, its own words, and its attachments."""

import email
import email.policy
import email.utils
import hashlib
import mimetypes
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message

from perdure._base import limits
from perdure._base.decoding import decode_as_is
from perdure._base.records import Record
from perdure._ingest.readers import dispatch, html, quoted_mail
from perdure._ingest.readers.document import Document, ReadResult, Unreadable, reject_unwanted

_PEOPLE_HEADERS = ("From", "To", "Cc", "Bcc")
_MESSAGE_ID = re.compile(r"<([^<>\s]{1,300})>")
_HEADER_CHARACTERS = 50_000
_TITLE_CHARACTERS = 300
_MAX_DEPTH = 20
_MAX_LABELS = 100
_SIGNATURES = ("application/pgp-signature", "application/pkcs7-signature", "application/x-pkcs7-signature")
_ENCRYPTED = ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime")
# Programs that name these charsets write their supersets.
_SUPERSETS = {"iso-8859-1": "cp1252", "gb2312": "gb18030", "ks_c_5601-1987": "cp949", "shift_jis": "cp932"}


def read_file(path: str, data: bytes) -> ReadResult:
    if length := re.match(rb"(\d{1,10}) *\r?\n", data):  # Apple Mail puts it first, and its own data last.
        data = data[length.end() :][: int(length[1])]
    record, warnings = read_message(data)
    record.id = path
    return ReadResult([record], warnings)


def read_web_archive(path: str, data: bytes) -> Document:
    """A saved page has the same structure as a message."""
    message, warnings = _parse(data), list[str]()
    text = "\n\n".join(_read_body(part) for part in _list_parts(message) if _is_body(part))
    return Document(text, title=_read_header(message, "Subject"), warnings=warnings)


def read_message(data: bytes) -> tuple[Record, list[str]]:
    """The record's id stays the same when a mail program changes the message's flags or moves it."""
    message = _parse(data)
    if not any(name in message for name in (*_PEOPLE_HEADERS, "Subject", "Message-ID")):
        raise Unreadable("not a mail message: it has no From, To or Subject")
    warnings: list[str] = []
    text, details = _format_message(message, warnings)
    reject_unwanted(text, "text")
    if len(text) > limits.TEXT_CHARACTERS:
        raise Unreadable(f"holds more than {limits.TEXT_CHARACTERS:,} characters")
    people = {name: _read_people(message, name) for name in _PEOPLE_HEADERS}
    own, parents, references = (
        _MESSAGE_ID.findall(_read_header(message, name))
        for name in ("Message-ID", "In-Reply-To", "References")
    )
    metadata = details | {
        "from": ", ".join(map(_format_person, people["From"])),
        "to": [_format_person(one) for one in people["To"]],
        "cc": [_format_person(one) for one in people["Cc"]],
        "emails": sorted({address.lower() for group in people.values() for _, address in group if address}),
        "message_id": next(iter(own), None),
        "in_reply_to": next(iter(parents), None),
        "thread": next(iter(references + parents + own), None),
    }
    if not (sent := _read_date(message)):
        warnings.append("its date is missing or cannot be read, so the file's time is used")
    labels = (
        label.strip(' "')[:_TITLE_CHARACTERS] for label in _read_header(message, "X-Gmail-Labels").split(",")
    )
    record = Record(
        id=_make_id(message, data),
        kind="mail",
        text=text,
        title=_read_header(message, "Subject")[:_TITLE_CHARACTERS] or "(no subject)",
        tags=list(dict.fromkeys(filter(None, labels)))[:_MAX_LABELS],
        metadata={name: value for name, value in metadata.items() if value},
        created=sent,
        updated=sent,
    )
    return record, warnings


def _parse(data: bytes) -> Message:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = decode_as_is(data)[0].encode()
    # The default policy's header parser is several times slower, and raises errors for many real headers.
    return email.message_from_bytes(data.removeprefix(b"\xef\xbb\xbf").lstrip(), policy=email.policy.compat32)


def _make_id(message: Message, data: bytes) -> str:
    headers = "\n".join(
        _read_header(message, name) for name in ("Message-ID", "Date", "From", "To", "Subject")
    )
    body = data.replace(b"\r\n", b"\n").partition(b"\n\n")[2].strip()
    return hashlib.sha256(headers.encode() + body).hexdigest()[:16]


def _format_message(message: Message, warnings: list[str], depth: int = 0) -> tuple[str, dict[str, object]]:
    """Return the text, and the metadata that says what it leaves out or includes."""
    bodies, attached, names = [], [], []
    for part in _list_parts(message):
        kind = part.get_content_type()
        if kind in _ENCRYPTED:
            warnings.append("its encrypted part was not read")
        elif (
            kind == "message/rfc822"
            and depth < _MAX_DEPTH
            and isinstance(inner := part.get_payload(0), Message)
        ):
            attached.append(_format_message(inner, warnings, depth + 1)[0])
        elif _is_body(part):
            bodies.append(_read_body(part))
        elif kind not in _SIGNATURES and (part.get_filename() or not kind.startswith("image/")):
            name = _decode_words(part.get_filename() or f"attachment{mimetypes.guess_extension(kind) or ''}")
            names.append(name[:_TITLE_CHARACTERS])
            is_media = kind.startswith(("image/", "audio/", "video/"))
            text = "" if is_media else dispatch.read_embedded(names[-1], _read_payload(part), warnings)
            attached.append(f"# Attachment: {names[-1]}\n{text}" if text else f"Attachment: {names[-1]}")
    subject = _read_header(message, "Subject")
    is_reply = "In-Reply-To" in message or "References" in message
    body, quoted_lines = quoted_mail.drop_history("\n\n".join(bodies), subject, is_reply)
    people = ((name, ", ".join(map(_format_person, _read_people(message, name)))) for name in _PEOPLE_HEADERS)
    head = "\n".join(f"{name}: {value}" for name, value in (*people, ("Subject", subject)) if value)
    return "\n\n".join(filter(None, [head, body, *attached])), {
        "attachments": names[:_MAX_LABELS],
        "quoted_lines": quoted_lines,
    }


def _list_parts(part: Message) -> Iterator[Message]:
    """Yield the leaves. Of several forms of one text, take the plain one unless it lacks words."""
    if not part.is_multipart() or part.get_content_type() in ("message/rfc822", *_ENCRYPTED):
        yield part
        return
    leaves = [leaf for one in part.get_payload() if isinstance(one, Message) for leaf in _list_parts(one)]
    if part.get_content_type() == "multipart/alternative":
        plain, rich = (
            [one for one in leaves if _is_body(one) and one.get_content_subtype() == kind]
            for kind in ("plain", "html")
        )
        plain_words, rich_words = (
            {word for one in group for word in re.findall(r"\w+", _read_body(one).lower())}
            for group in (plain, rich)
        )
        dropped = set(plain if 10 * len(rich_words - plain_words) > len(rich_words) else rich)
        leaves = [one for one in leaves if one not in dropped]
    yield from leaves


def _is_body(part: Message) -> bool:
    # A multipart whose boundary is missing has plain text as its content.
    is_text = (
        part.get_content_type() in ("text/plain", "text/html") or part.get_content_maintype() == "multipart"
    )
    return is_text and not part.get_filename()


def _read_payload(part: Message) -> bytes:
    if encoding := part["Content-Transfer-Encoding"]:  # With a space after it, Python would not decode.
        part.replace_header("Content-Transfer-Encoding", str(encoding).strip(' \t\r\n;"'))
    data = part.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""


def _read_body(part: Message) -> str:
    data = dispatch.drop_inline_data(_read_payload(part))
    text = re.sub("\r\n?", "\n", _decode(data, part.get_content_charset()))
    if part.get_content_subtype() == "html":
        return html.to_blocks(text)
    if str(part.get_param("delsp")).lower() == "yes":  # The sender broke its lines, even within words.
        text = re.sub(r"(?m)^((?!>|-- $).*) \n", r"\1", text)
    return text.strip()


def _decode(data: bytes, charset: str | None) -> str:
    try:
        text = data.decode(_SUPERSETS.get(charset or "", charset or "utf-8"))
    except (LookupError, ValueError):  # The charset is unknown or wrong.
        text = decode_as_is(data)[0]
    return text.encode(errors="replace").decode().replace("\0", " ")


def _read_raw_header(message: Message, name: str) -> str:
    values = (value for key, value in message.raw_items() if key.lower() == name.lower())
    return _decode(", ".join(values)[:_HEADER_CHARACTERS].encode("utf-8", "surrogateescape"), None)


def _read_header(message: Message, name: str) -> str:
    return _decode_words(_read_raw_header(message, name))


def _decode_words(written: str) -> str:
    """Decode each run of RFC 2047's encoded words, and keep the text between them as it is."""

    def decode_run(run: re.Match[str]) -> str:
        with suppress(HeaderParseError):
            parts = decode_header(run[0])
            return "".join(one if isinstance(one, str) else _decode(one, charset) for one, charset in parts)
        return run[0]

    word = r"=\?[\w*:.-]++\?[bqBQ]\?[ ->@-~]*+\?="
    text = re.sub(rf"{word}(?:\s*+{word})*+", decode_run, " ".join(written.split()))
    return " ".join(text.encode(errors="replace").decode().split())


def _read_people(message: Message, name: str) -> list[tuple[str, str]]:
    if not (written := " ".join(_read_raw_header(message, name).split())):
        return []
    people = [(_decode_words(one), address) for one, address in email.utils.getaddresses([written])]
    if all("@" in address for _, address in people):
        return people
    # A malformed list, or an archive that hides addresses. Keep its words, and the addresses that it has.
    return [
        (_decode_words(written), ""),
        *(("", one) for one in re.findall(r"(?<=<)[^<>\s@]++@[^<>\s]++", written)),
    ]


def _format_person(person: tuple[str, str]) -> str:
    name, address = person
    return f"{name} <{address}>" if name and address else name or address


def _read_date(message: Message) -> datetime | None:
    received = str(message.get("Received", "")).rpartition(";")[2]
    for written in (_read_header(message, "Date"), received):
        with suppress(ValueError, OverflowError):
            sent = email.utils.parsedate_to_datetime(written)
            return sent.astimezone(UTC) if sent.tzinfo else sent.replace(tzinfo=UTC)
    return None
