"""The limits of files, calendars and transcripts."""

import json
import warnings
import zipfile
from collections.abc import Callable

import perdure
from benchmarks.harness import MB
from benchmarks.limits.lab import NEEDLE, Cut, Lab, Refused, filled, trial
from benchmarks.limits.records import SENTENCE

_PAST_ANY_FILE = 10_000 * MB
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


def _index(lab: Lab, name: str, size: int, text: Callable[[], str]) -> None:
    """A file far past its limit is mostly a hole, which takes no disk."""
    path = lab.write(name, text() if size < _PAST_ANY_FILE else SENTENCE * 1000)
    if size == _PAST_ANY_FILE:
        with path.open("r+") as file:
            file.truncate(size)
    lab.index(path)


@trial("A text file", 4 * MB, TEXT_FILES, far=_PAST_ANY_FILE)
def text_file(lab: Lab, size: int, shape: tuple[str, str]) -> None:
    _index(lab, shape[0], size, lambda: filled(shape[1], size))


CODE = {
    "tiny definitions": ("a.py", "def a(): pass\n"),
    "nested brackets": ("a.js", "f((((\n"),
    "nested blocks": ("a.c", "if (a) {\n"),
    "nested classes": ("a.java", "class A {\n"),
}


@trial("Code that is parsed", MB, CODE, far=_PAST_ANY_FILE)
def code(lab: Lab, size: int, shape: tuple[str, str]) -> None:
    text_file(lab, size, shape)


FRONT_MATTER = {
    "many keys": lambda n: f"k{n:06}: 1\n",
    "a long list": lambda n: f"- {n:08}\n" if n else "a:\n",
}


@trial("Front matter", 64 * 1024, FRONT_MATTER, far=3 * MB)
def front_matter(lab: Lab, size: int, shape) -> None:
    lab.index(lab.write("a.md", f"---\n{''.join(map(shape, range(size // 11 - 1)))}---\n{NEEDLE}\n"))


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


@trial("A document", 200 * MB, "PDF, a page for each 10 kB", far=_PAST_ANY_FILE)
def pdf(lab: Lab, size: int) -> None:
    _index(lab, "a.pdf", size, lambda: _pdf(size // 10_000, size * 97 // 100))


WORD = {
    "paragraphs": f"<w:p><w:pPr>{'<w:keepNext/>' * 20}</w:pPr><w:r><w:t>{SENTENCE}</w:t></w:r></w:p>",
    "empty paragraphs": "<w:p/>",
}


@trial("A Word file's XML", 64 * MB - 1000, WORD)
def word(lab: Lab, size: int, shape: str) -> None:
    head = '<w:document xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"><w:body>'
    tail = f"<w:p><w:r><w:t>{NEEDLE}</w:t></w:r></w:p></w:body></w:document>"
    with zipfile.ZipFile(
        path := lab.folder / "a.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1
    ) as archive:
        archive.writestr("_rels/.rels", '<Relationship Type="/officeDocument" Target="word/document.xml"/>')
        archive.writestr("word/document.xml", filled(shape, size, head, tail))
    lab.index(path)


def _event(n: int, more: str = "") -> str:
    return f"BEGIN:VEVENT\nUID:{n}\nDTSTART:20260101T090000Z\nSUMMARY:{NEEDLE}\n{more}END:VEVENT\n"


def _calendar(events: str) -> str:
    return f"BEGIN:VCALENDAR\nVERSION:2.0\n{events}END:VCALENDAR\n"


def _card(n: int, more: str) -> str:
    return f"BEGIN:VCARD\nVERSION:3.0\nFN:{NEEDLE} {n}\n{more}END:VCARD\n"


def _folded(name: str, size: int) -> str:
    return filled(f"\n {'QUJD' * 18}", size, f"{name};ENCODING=BASE64:", "\n")


def _many(item: Callable[[int, str], str], name: str, size: int) -> str:
    return "".join(item(n, _folded(name, 9800)) for n in range(size // 10_000))


def _table(size: int) -> str:
    rows = (f"{NEEDLE},{n},{n}@example.org,{'QUJD' * 2450}\n" for n in range(size // 10_000))
    return f"First Name,Last Name,E-mail 1 - Value,Photo\n{''.join(rows)}"


EXPORTS = {
    "a calendar, an event for each 10 kB": ("a.ics", lambda size: _calendar(_many(_event, "ATTACH", size))),
    "a calendar, one attachment": ("a.ics", lambda size: _calendar(_event(0, _folded("ATTACH", size - 200)))),
    "vCards, one for each 10 kB": ("a.vcf", lambda size: _many(_card, "PHOTO", size)),
    "a table of contacts, a row for each 10 kB": ("contacts.csv", _table),
    "a vCard, one endless line": ("a.vcf", lambda size: _card(0, filled("a", size - 200, "PHOTO:"))),
}


@trial("A document", 200 * MB, EXPORTS, far=_PAST_ANY_FILE)
def export(lab: Lab, size: int, shape) -> None:
    _index(lab, shape[0], size, lambda: shape[1](size))


def _agenda(lab: Lab, series: int, each: int) -> None:
    events = "".join(_event(n, f"RRULE:FREQ=MINUTELY;COUNT={each}\n") for n in range(series))
    lab.store.index(lab.write("a.ics", _calendar(events)), embed=False)
    with lab.measuring(), warnings.catch_warnings(action="ignore", category=perdure.Notice):
        agenda = lab.store.agenda("2025", "2200")
    if agenda.notices:
        raise Cut(agenda.notices[0])
    assert len(agenda.events) == series * each


@trial("Occurrences of a series", 10_000, far=50_000_000)
def series(lab: Lab, size: int) -> None:
    _agenda(lab, 1, size)


@trial("Occurrences in all", 100_000, far=10_000_000)
def occurrences(lab: Lab, size: int) -> None:
    _agenda(lab, size // 5000, 5000)


@trial("The count of a rule with BY parts", 100_000, far=10**9)
def counted_rule(lab: Lab, size: int) -> None:
    lab.index(lab.write("a.ics", _calendar(_event(0, f"RRULE:FREQ=WEEKLY;BYDAY=MO,TH;COUNT={size}\n"))))


def _turn(n: int, text: str, **more: str) -> str:
    line = {"type": "user", "uuid": str(n), "sessionId": "s", "cwd": "/", "timestamp": "2026-01-01T09:00:00Z"}
    return json.dumps(line | {"message": {"role": "user", "content": text}} | more) + "\n"


@trial("A line of a transcript", 16 * MB, far=500 * MB)
def transcript_line(lab: Lab, size: int) -> None:
    lab.index(
        lab.write(
            "s.jsonl", _turn(0, "Hello.") + _turn(1, NEEDLE, toolUseResult=filled(SENTENCE, size - 300))
        )
    )


TURNS = {
    "one word": "é",
    "nearly secrets": "password token= ",
    "open tags": "<system-reminder>",
    "keys": "sk-",
}


@trial("A turn", 500_000, TURNS, far=2_000_000)
def turn(lab: Lab, size: int, shape: str) -> None:
    lab.index(lab.write("s.jsonl", _turn(0, filled(shape, size, f"{NEEDLE} ", "."))))
    if (ending := lab.store.get("s").text.strip().rpartition("\n")[2]).endswith("left out.]"):
        raise Cut(ending)


@trial("A conversation in one record", 15 * MB, far=40 * MB)
def conversation(lab: Lab, size: int) -> None:
    lab.index(lab.write("s.jsonl", "".join(_turn(n, filled(SENTENCE, 4000)) for n in range(size // 4000))))
    if (parts := lab.store.count()) > 1:
        raise Cut(f"it goes on in {parts} records")


@trial("A conversation in a chat export", 128 * MB - 1000, far=400 * MB)
def chat_export(lab: Lab, size: int) -> None:
    when = {"created_at": "2026-01-01T09:00:00Z"}
    message = {"uuid": "m", "sender": "human", "text": NEEDLE, **when}
    chat = {"uuid": "c", "name": "A chat", "chat_messages": [message], **when}
    path = lab.write("conversations.json", json.dumps([chat | {"summary": filled(SENTENCE, size)}]))
    lab.index(path)


@trial("An event for a hook", 16 * MB)
def hook_event(lab: Lab, size: int) -> None:
    event = json.dumps({"hook_event_name": "Stop", "last_assistant_message": filled(SENTENCE, size - 100)})
    with lab.measuring():
        lab.start("hook").communicate(event.encode())
    if problems := lab.store.status().problems:
        raise Refused(problems[0])


@trial("Links kept from a note", 1000, far=100_000)
def links(lab: Lab, size: int) -> None:
    lab.index(path := lab.write("a.md", "".join(f"[[Page {n}]]\n" for n in range(size)) + NEEDLE))
    if (kept := len(lab.store.get(str(path)).metadata["links"])) < size:
        raise Cut(f"{kept:,} were kept")
