"""The limits of files, calendars and transcripts."""

import json
import warnings
import zipfile
from collections.abc import Callable

import perdure
from benchmarks.harness import MB
from benchmarks.limits.fixture import NEEDLE, Fixture, Refused, Truncated, fill, trial
from benchmarks.limits.records import SENTENCE

_HUGE_FILE_BYTES = 10_000 * MB
TEXT_FILES = {
    "Markdown, tiny sections": ("a.md", "# a\nb\n"),
    "Markdown, open links": ("a.md", "[[a `"),
    "Markdown, tags": ("a.md", "#tag "),
    "text, one word": ("a.txt", "a"),
    "reStructuredText, tiny sections": ("a.rst", "ab\n==\n\n"),
    "HTML, nested": ("a.html", "<div>"),
    "HTML, open tags": ("a.html", "a < b <a\n>"),
    "HTML, tiny sections": ("a.html", "<h2>a</h2>b"),
    "Python, tiny definitions": ("a.py", "def a(): pass\n"),
    "JSON, nested": ("a.json", "[[[[\n"),
}


def _index(fixture: Fixture, name: str, size: int, text: Callable[[], str]) -> None:
    """Index a generated file. One far above the limit is sparse, so it needs no disk space."""
    path = fixture.write(name, text() if size < _HUGE_FILE_BYTES else SENTENCE * 1000)
    if size == _HUGE_FILE_BYTES:
        with path.open("r+") as file:
            file.truncate(size)
    fixture.index(path)


@trial("A text file", 4 * MB, TEXT_FILES, far=_HUGE_FILE_BYTES)
def text_file(fixture: Fixture, size: int, shape: tuple[str, str]) -> None:
    _index(fixture, shape[0], size, lambda: fill(shape[1], size))


CODE = {
    "tiny definitions": ("a.py", "def a(): pass\n"),
    "nested brackets": ("a.js", "f((((\n"),
    "nested blocks": ("a.c", "if (a) {\n"),
    "nested classes": ("a.java", "class A {\n"),
}


@trial("Code that is parsed", MB, CODE, far=_HUGE_FILE_BYTES)
def code(fixture: Fixture, size: int, shape: tuple[str, str]) -> None:
    text_file(fixture, size, shape)


FRONT_MATTER = {
    "many keys": lambda n: f"k{n:06}: 1\n",
    "a long list": lambda n: f"- {n:08}\n" if n else "a:\n",
}


@trial("Front matter", 64 * 1024, FRONT_MATTER, far=3 * MB)
def front_matter(fixture: Fixture, size: int, shape) -> None:
    fixture.index(fixture.write("a.md", f"---\n{''.join(map(shape, range(size // 11 - 1)))}---\n{NEEDLE}\n"))


def _pdf(pages: int, padding: int) -> str:
    drawn = f"BT /F 9 Tf 9 700 Td ({SENTENCE * 2}{NEEDLE}) Tj ET"
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Count {pages}/Kids[{' '.join(f'{5 + n} 0 R' for n in range(pages))}]>>",
        *(f"<</Length {len(one)}>>stream\n{one}\nendstream" for one in (drawn, "x" * padding)),
        *[f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 3 0 R/Resources{font}>>"] * pages,
    ]
    parts, table, at = ["%PDF-1.4\n"], [f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"], 9
    for number, body in enumerate(objects, 1):
        table.append(f"{at:010} 00000 n \n")
        parts.append(f"{number} 0 obj\n{body}\nendobj\n")
        at += len(parts[-1])
    return "".join(
        [*parts, *table, f"trailer<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{at}\n%%EOF\n"]
    )


@trial("A document", 200 * MB, "PDF, a page for each 10 kB", far=_HUGE_FILE_BYTES)
def pdf(fixture: Fixture, size: int) -> None:
    _index(fixture, "a.pdf", size, lambda: _pdf(size // 10_000, size * 97 // 100))


WORD = {
    "paragraphs": f"<w:p><w:pPr>{'<w:keepNext/>' * 20}</w:pPr><w:r><w:t>{SENTENCE}</w:t></w:r></w:p>",
    "empty paragraphs": "<w:p/>",
}


@trial("A Word file's XML", 64 * MB - 1000, WORD)
def word(fixture: Fixture, size: int, shape: str) -> None:
    head = '<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"><w:body>'
    tail = f"<w:p><w:r><w:t>{NEEDLE}</w:t></w:r></w:p></w:body></w:document>"
    with zipfile.ZipFile(
        path := fixture.folder / "a.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        archive.writestr("_rels/.rels", '<Relationship Type="/officeDocument" Target="word/document.xml"/>')
        archive.writestr("word/document.xml", fill(shape, size, head, tail))
    fixture.index(path)


def _event(n: int, more: str = "") -> str:
    return f"BEGIN:VEVENT\nUID:{n}\nDTSTART:20260101T090000Z\nSUMMARY:{NEEDLE}\n{more}END:VEVENT\n"


def _calendar(events: str) -> str:
    return f"BEGIN:VCALENDAR\nVERSION:2.0\n{events}END:VCALENDAR\n"


def _card(n: int, more: str) -> str:
    return f"BEGIN:VCARD\nVERSION:3.0\nFN:{NEEDLE} {n}\n{more}END:VCARD\n"


def _fold(name: str, size: int) -> str:
    return fill(f"\n {'QUJD' * 18}", size, f"{name};ENCODING=BASE64:", "\n")


def _many(item: Callable[[int, str], str], name: str, size: int) -> str:
    return "".join(item(n, _fold(name, 9800)) for n in range(size // 10_000))


def _table(size: int) -> str:
    rows = (f"{NEEDLE},{n},{n}@example.org,{'QUJD' * 2450}\n" for n in range(size // 10_000))
    return f"First Name,Last Name,E-mail 1 - Value,Photo\n{''.join(rows)}"


EXPORTS = {
    "a calendar, an event for each 10 kB": ("a.ics", lambda size: _calendar(_many(_event, "ATTACH", size))),
    "a calendar, one attachment": ("a.ics", lambda size: _calendar(_event(0, _fold("ATTACH", size - 200)))),
    "vCards, one for each 10 kB": ("a.vcf", lambda size: _many(_card, "PHOTO", size)),
    "a table of contacts, a row for each 10 kB": ("contacts.csv", _table),
    "a vCard, one endless line": ("a.vcf", lambda size: _card(0, fill("a", size - 200, "PHOTO:"))),
}


@trial("A document", 200 * MB, EXPORTS, far=_HUGE_FILE_BYTES)
def export(fixture: Fixture, size: int, shape) -> None:
    _index(fixture, shape[0], size, lambda: shape[1](size))


def _agenda(fixture: Fixture, series: int, each: int) -> None:
    events = "".join(_event(n, f"RRULE:FREQ=MINUTELY;COUNT={each}\n") for n in range(series))
    fixture.store.index(fixture.write("a.ics", _calendar(events)), embed=False)
    with fixture.measure(), warnings.catch_warnings(action="ignore", category=perdure.Notice):
        agenda = fixture.store.agenda("2025", "2200")
    if agenda.notices:
        raise Truncated(agenda.notices[0])
    assert len(agenda.events) == series * each


@trial("Occurrences of a series", 10_000, far=50_000_000)
def series(fixture: Fixture, size: int) -> None:
    _agenda(fixture, 1, size)


@trial("Occurrences in all", 100_000, far=10_000_000)
def occurrences(fixture: Fixture, size: int) -> None:
    _agenda(fixture, size // 5000, 5000)


@trial("The count of a rule with BY parts", 100_000, far=10**9)
def counted_rule(fixture: Fixture, size: int) -> None:
    fixture.index(
        fixture.write("a.ics", _calendar(_event(0, f"RRULE:FREQ=WEEKLY;BYDAY=MO,TH;COUNT={size}\n")))
    )


def _turn(n: int, text: str, **more: str) -> str:
    line = {"type": "user", "uuid": str(n), "sessionId": "s", "cwd": "/", "timestamp": "2026-01-01T09:00:00Z"}
    return json.dumps(line | {"message": {"role": "user", "content": text}} | more) + "\n"


@trial("A line of a transcript", 16 * MB, far=500 * MB)
def transcript_line(fixture: Fixture, size: int) -> None:
    fixture.index(
        fixture.write(
            "s.jsonl", _turn(0, "Hello.") + _turn(1, NEEDLE, toolUseResult=fill(SENTENCE, size - 300))
        )
    )


TURNS = {
    "one word": "é",
    "nearly secrets": "password token= ",
    "open tags": "<system-reminder>",
    "keys": "sk-",
}


@trial("A turn", 500_000, TURNS, far=2_000_000)
def turn(fixture: Fixture, size: int, shape: str) -> None:
    fixture.index(fixture.write("s.jsonl", _turn(0, fill(shape, size, f"{NEEDLE} ", "."))))
    if (ending := fixture.store.get("s").text.strip().rpartition("\n")[2]).endswith("left out.]"):
        raise Truncated(ending)


@trial("A conversation in one record", 15 * MB, far=40 * MB)
def conversation(fixture: Fixture, size: int) -> None:
    fixture.index(
        fixture.write("s.jsonl", "".join(_turn(n, fill(SENTENCE, 4000)) for n in range(size // 4000)))
    )
    if (parts := fixture.store.count()) > 1:
        raise Truncated(f"it was split into {parts} records")


@trial("A conversation in a chat export", 128 * MB - 1000, far=400 * MB)
def chat_export(fixture: Fixture, size: int) -> None:
    when = {"created_at": "2026-01-01T09:00:00Z"}
    message = {"uuid": "m", "sender": "human", "text": NEEDLE, **when}
    chat = {"uuid": "c", "name": "A chat", "chat_messages": [message], **when}
    path = fixture.write("conversations.json", json.dumps([chat | {"summary": fill(SENTENCE, size)}]))
    fixture.index(path)


@trial("An event for a hook", 16 * MB)
def hook_event(fixture: Fixture, size: int) -> None:
    event = json.dumps({"hook_event_name": "Stop", "last_assistant_message": fill(SENTENCE, size - 100)})
    with fixture.measure():
        fixture.start("hook").communicate(event.encode())
    if problems := fixture.store.status().problems:
        raise Refused(problems[0])


@trial("Links kept from a note", 1000, far=100_000)
def links(fixture: Fixture, size: int) -> None:
    fixture.index(path := fixture.write("a.md", "".join(f"[[Page {n}]]\n" for n in range(size)) + NEEDLE))
    if (kept := len(fixture.store.get(str(path)).metadata["links"])) < size:
        raise Truncated(f"{kept:,} were kept")
