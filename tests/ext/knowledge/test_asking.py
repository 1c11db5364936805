import json
import shutil
import threading
from datetime import date, timedelta
from pathlib import Path

import pytest

import perdure
from perdure._base import failures
from perdure._base.config import Config
from perdure._base.filters import Filter
from perdure._base.times import now
from perdure._core import sessions
from perdure._ext.answers import asking, distil, evidence, llm, quoting
from perdure._store import Store
from tests.support.life import calendar, card, day, event, index
from tests.support.llm import DONE, chunk, llama_server, says, scripted

MODELS = Path(__file__).parents[3] / ".cache" / "models"
FILES = {
    "2025-03-12.md": "# Flat\n\nThe kettle broke again. I agreed with the landlord, Mr. Okafor,\n"
    "that the rent stays at 900 euros[7]. Then I went for a run.\n",
    "june.md": "---\ndate: 2025-06-02\n---\nAgreed with the landlord that he repaints the hall.\n",
    "car.md": "The car needs new tyres before winter.\n",
    "people.vcf": card("Chidi Okafor", "TEL:555 0101", "EMAIL:c@x.org"),
}
RENT = "what did I agree with my landlord in March 2025?"


@pytest.fixture
def life(store, notes):
    home = calendar(
        event("Dentist", f"{day(-20)}T090000", "RRULE:FREQ=WEEKLY"),
        event("Boiler check", f"{day(-1)}T140000", "ATTENDEE:mailto:c@x.org"),
    )
    index(store, notes, FILES | {"home.ics": home})
    return store


@pytest.fixture
def server():
    with scripted() as running:
        yield running


def steps(store, url, question=RENT, conversation=None):
    config = Config(llm_url=url, llm_model="small")
    return asking.stream(store._storage, None, config, question, Filter(), conversation)


@pytest.mark.real_model
def test_without_an_llm_the_answering_sentences_are_quoted(life, cli, notes):
    answer = cli.json("ask", RENT)
    assert answer["answer"] == (
        "Quoting the sources:\n\n"
        "“I agreed with the landlord, Mr. Okafor, that the rent stays at 900 euros(7).” [1]"
    )
    assert [hit["id"] for hit in answer["sources"]] == [str(notes / "2025-03-12.md")]
    assert answer["generated"] is False
    assert "tyres" in life.ask("what does my vehicle need?").answer
    assert "555 0101" in life.ask("what is Chidi's phone number?").answer.split("\n")[2]
    nothing = life.ask("who won the world cup?")
    assert (nothing.answer, nothing.sources, nothing.generated) == (asking.NOTHING_FOUND, [], False)
    elsewhere = life.ask("what did I agree with my landlord in 2019?")
    assert elsewhere.sources and "other times" in elsewhere.notices[0]


@pytest.mark.real_model
def test_questions_of_time_are_answered_from_the_occurrences(life):
    tomorrow = date.today() + timedelta(1)
    for question in ("what's on my calendar tomorrow?", "when is my next dentist appointment?"):
        answer = life.ask(question)
        assert f"Dentist; When: {tomorrow:%A} {tomorrow.day} " in answer.answer and len(answer.sources) == 1
    assert [hit.title for hit in life.ask("who did I meet yesterday?").sources] == ["Boiler check"]
    assert life.ask("when did I last meet Chidi?").sources[0].title == "Boiler check"
    assert "kettle" in life.ask("what happened in March 2025?").answer
    assert "tyres" in life.ask("what did I write today?").answer
    assert "landlord" not in life.ask("what did I write today?").answer


@pytest.mark.real_model
def test_a_conversation_is_saved_takes_follow_ups_and_is_not_used_as_a_source(life):
    chat = life.chats.create()
    life.ask(RENT, conversation=chat.id)
    follow_up = life.ask("and in June 2025?", conversation=chat.id)
    assert [hit.title for hit in follow_up.sources] == ["june"]
    assert {hit.kind for hit in life.ask("what did I agree with my landlord?").sources} == {"note"}
    [kept] = life.chats.list_recent()
    assert [one.content for one in kept.messages[2:]] == ["and in June 2025?", follow_up.answer]
    assert kept.messages[3].sources[0]["title"] == "june" and kept.title == RENT
    life.chats.delete(chat.id)
    with pytest.raises(perdure.NotFound):
        life.chats.get(chat.id)
    assert life.undo(f"ask:{chat.id}") and life.chats.get(chat.id) == kept


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("Yes [1]. No [9]. Both [2, 7][0].", "Yes [1]. No. Both [2]."),
        ("All [1-5] and [Source 2] and [^1] or [8][2] [8][9].", "All [1][2] and [2] and [1] or [2]."),
        ("`rows[0]` and\n```\na[9]\n```\n[9][a link](x) [", "`rows[0]` and\n```\na[9]\n```\n[a link](x) ["),
        ("It`s so [9].\nAnd `a[9]` too [8], or ``` [7][1].", "It`s so.\nAnd `a[9]` too, or ``` [1]."),
    ],
)
def test_a_citation_of_no_source_is_dropped_however_the_stream_is_split(written, kept):
    for size in range(1, len(written)):
        pieces = [written[start : start + size] for start in range(0, len(written), size)]
        assert "".join(quoting.check_citations(pieces, 2)) == kept


def test_a_written_answer_streams_and_follows_on(life, server, monkeypatch):
    monkeypatch.setenv("PERDURE_LLM_KEY", "key-1")
    seen = threading.Event()
    server.replies += [
        (200, {}, [chunk("900\u2028euros"), seen, chunk(" [1] ["), chunk("4]."), DONE]),
        says("Ok"),
    ]
    stream = steps(life, server.url, conversation="flat")
    assert len(next(stream).hits) == 1 and next(stream) == asking.Text("900\u2028euros")
    seen.set()
    answer = list(stream)[-1]
    assert (answer.answer, answer.generated, answer.notices) == ("900\u2028euros [1].", True, [])
    list(steps(life, server.url, "who is he?", "flat"))
    request = server.requests[1]
    assert (request["path"], request["key"], request["model"]) == (
        "/v1/chat/completions",
        "Bearer key-1",
        "small",
    )
    assert [one["role"] for one in request["messages"]] == ["system", "user", "assistant", "user"]
    assert "Okafor" in request["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("replies", "said"),
    [
        ([(429, {"Retry-After": "0"}, ['{"error": {"message": "Slow down"}}'])] * 3, "429 (Slow down)"),
        ([(429, {"Retry-After": "3600"}, [])], "Try again later"),
        ([(401, {}, [])], "llm.key"),
        ([(200, {}, [chunk("The rent is")])], "stopped before the end"),
        ([says("Is it 800?", "</think>")], "empty answer"),
        ([(200, {"Content-Length": "999"}, [chunk("The rent is")])], "stopped before the end"),
        ([(200, {}, [chunk("The rent is"), threading.Event()])], "in time"),
        ([(200, {}, ['data: {"error": "out of memory"}\n\n'])], "out of memory"),
        ([(200, {}, ["data: <html>\n\n"])], "OpenAI-compatible"),
        ([says()], "empty answer"),
        ([says("<think>The rent")], "empty answer"),
    ],
)
def test_when_the_server_fails_that_is_said_and_the_sources_are_quoted(
    life, server, monkeypatch, replies, said
):
    if said == "in time":
        monkeypatch.setattr(llm, "SILENCE_SECONDS", 0.2)
    server.replies += replies
    *_, failed, _, _, answer = steps(life, server.url)
    assert said in failed.message and answer.notices == [failed.message] and not server.replies
    assert answer.answer.startswith(asking.QUOTING) and "900 euros" in answer.answer and not answer.generated


@pytest.mark.parametrize("size", [1, 4, 100_000])
def test_a_think_block_is_not_part_of_its_answer(life, server, size):
    thought = "Is it 800? " * (2000 if size > 4 else 1)
    written = f"\n<think>{thought}</think>\n\n900 euros [1], <b>not</b> more."
    server.replies.append(says(*(written[start : start + size] for start in range(0, len(written), size))))
    assert list(steps(life, server.url))[-1].answer == "900 euros [1], <b>not</b> more."


@pytest.mark.parametrize("size", [1, 5, 1000])
@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("Is it `800 [1]?\n</think>\n\n900 euros [1].", "900 euros [1]."),
        ("</think>900 euros <", "900 euros <"),
        ("It ends in `</think>` [1].", "It ends in `</think>` [1]."),
        ("Use <think> and </think>.", "Use <think> and </think>."),
    ],
)
def test_reasoning_with_only_a_closing_tag_is_no_part_of_the_answer(life, server, size, written, kept):
    server.replies.append(says(*(written[start : start + size] for start in range(0, len(written), size))))
    *streamed, answer = steps(life, server.url)
    shown = ""
    for step in streamed:
        shown = "" if isinstance(step, asking.Failed) else shown + getattr(step, "text", "")
    assert (shown, answer.answer, answer.generated, answer.notices) == (kept, kept, True, [])


def test_an_answer_for_an_agent_is_masked_before_its_lines_are_joined(store, location):
    store.put([perdure.Record("db", "The billing database\npassword: swordfish\nis on the kennel host")])
    question = "password of the kennel host"
    with Store(location) as engine:
        answer = engine.for_agent(None).ask(question)
    assert "kennel" in answer.answer and "swordfish" not in answer.answer


def test_a_brief_429_is_waited_out_and_no_sources_mean_no_request(life, server):
    server.replies += [(429, {"Retry-After": "0"}, []), says("Fine [1]")]
    assert list(steps(life, server.url))[-1].answer == "Fine [1]"
    assert list(steps(life, server.url, "who won the world cup?"))[-1].answer == asking.NOTHING_FOUND
    assert len(server.requests) == 2


def test_the_command_says_when_its_server_is_gone(life, cli, location):
    with scripted() as server:
        Path(location, "config.toml").write_text(f'llm_url = "{server.url}"')
        server.replies.append(says("900 \x1b[2J", "euros [1]."))
        assert cli("ask", RENT).out.startswith("900 \\x1b[2Jeuros [1].\n\n[1] ")
    result = cli("ask", RENT)
    assert result.code == 0 and result.err.count("cannot be reached") == 1 and asking.QUOTING in result.out


def capture(store, folder, id, minutes_ago):
    said = {"role": "user", "content": "We chose PostgreSQL for the billing service. " * 12}
    time = (now() - timedelta(minutes=minutes_ago)).isoformat()
    line = {
        "type": "user",
        "sessionId": id,
        "uuid": id,
        "timestamp": time,
        "cwd": str(folder),
        "message": said,
    }
    (folder / f"{id}.jsonl").write_text(json.dumps(line) + "\n")
    sessions.capture(store._storage, str(folder / f"{id}.jsonl"))


def test_only_when_switched_on_a_quiet_session_is_distilled_once(store, notes, server):
    for id, minutes in {"quiet": 60, "busy": 1, "ancient": 100_000}.items():
        capture(store, notes, id, minutes)
    config = Config(llm_url=server.url, distil=True)
    assert distil.distil_due(store._storage, config._replace(distil=False)) == 0
    server.replies.append(says("## Gotchas\nHm.</think>**Summary:** Billing.\n\n### Decisions\n- PostgreSQL"))
    assert [distil.distil_due(store._storage, config) for _ in range(2)] == [1, 0]
    [note] = store.records(tags=["distilled"])
    assert note.text.split("\n\n") == [
        *("## SUMMARY", "Billing.", "## CONVENTIONS", "None this session."),
        *("## DECISIONS", "- PostgreSQL", "## GOTCHAS", "None this session."),
    ]
    assert store.forget("quiet") == 2 and store.get(note.id) is None


def test_a_refused_session_is_tried_later_and_holds_up_no_other(store, notes, server, monkeypatch):
    def distilled_after(minutes):
        monkeypatch.setattr(distil, "now", lambda: now() + timedelta(minutes=minutes))
        distil.distil_due(store._storage, Config(llm_url=server.url, distil=True))
        return [note.metadata["distilled_from"] for note in store.records(tags=["distilled"])]

    for id in ("refused", "welcome"):
        capture(store, notes, id, 60)
    server.replies += [(400, {}, []), says("Billing."), says("Billing.")]
    assert distilled_after(0) == distilled_after(10) == []
    assert "refused" in failures.list_recent(store._storage.folder)[0].message
    assert distilled_after(16) == ["welcome"]
    assert distilled_after(31) == ["welcome", "refused"]


def test_a_real_server_answers_from_the_sources_and_distils(life, tmp_path):
    if not (program := shutil.which("llama-server")):
        pytest.skip("llama.cpp's llama-server is not on the PATH")
    capture(life, tmp_path, "quiet", 60)
    with llama_server(program, MODELS) as url:
        *pieces, answer = steps(life, url, "How many euros is the rent?")
        assert distil.distil_due(life._storage, Config(llm_url=url, distil=True)) == 1
    assert answer.generated and "900" in answer.answer and len(pieces) > 3
    assert "PostgreSQL" in life.get("distilled:quiet").text


def test_what_happened_today_leaves_out_a_superseded_memory(store):
    old = store.remember("The rent is 900.")
    new = store.remember("The rent is 950.", supersedes=[old.id])
    assert [hit.id for hit in store.ask("What happened today?").sources] == [new.id]


def test_an_event_that_cannot_be_read_is_reported(life):
    [boiler] = [one for one in life.records(kind="event") if one.title == "Boiler check"]
    boiler.metadata["end"] = "soon"
    life.put([boiler])
    assert any("'Boiler check' is left out" in one for one in life.ask("Which meetings yesterday?").notices)


def days_from_now(offset):
    return date.today() + timedelta(offset)


@pytest.fixture
def trip(store, notes):
    lines = ["BEGIN:VCALENDAR", "BEGIN:VEVENT", "UID:trip", "SUMMARY:Ski trip"]
    lines += [f"DTSTART;VALUE=DATE:{days_from_now(-2):%Y%m%d}", f"DTEND;VALUE=DATE:{days_from_now(4):%Y%m%d}"]
    lines += ["ATTENDEE;CN=Dana White:mailto:jimbo@a.example", "END:VEVENT", "END:VCALENDAR"]
    (notes / "life.ics").write_text("\n".join(lines))
    store.index(notes)


def test_an_event_under_way_is_an_answer_and_says_when_it_ends(store, trip):
    answer = store.ask("am I on a ski trip tomorrow?")
    assert f"to {days_from_now(3):%A} {days_from_now(3).day}" in answer.sources[0].text and not answer.notices


@pytest.mark.parametrize(("who", "count"), [("dana", 1), ("@a.example", 1), ("ana", 0), ("bo@a.example", 0)])
def test_an_attendee_matches_from_the_start_of_a_word(store, trip, who, count):
    assert len(store.agenda(days_from_now(-3), days_from_now(0), attendee=who).events) == count


def test_a_question_that_stands_alone_takes_nothing_from_the_one_before():
    alone = "When does my passport expire and where do I renew it?"
    assert evidence.find_subject(["What did I agree with my landlord?", alone]).words == alone
