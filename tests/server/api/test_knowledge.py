"""LifeOS's routes for answers, calendars, people and conversations."""

import json
from datetime import date, timedelta

import pytest

from perdure._base.config import Config
from perdure._base.errors import StorageFailed
from perdure._base.serialization import to_json
from perdure._ext.answers import asking, chats
from tests.support.life import calendar, card, day, event, index
from tests.support.llm import chunk, says, scripted

pytestmark = pytest.mark.filterwarnings("ignore::perdure.Notice")

LANDLORD = {"question": "What did I agree with my landlord?"}


def streamed(api, id):
    reply = api.post(f"/api/conversations/{id}/ask", json=LANDLORD)
    assert reply.headers["content-type"].startswith("text/event-stream")
    return [json.loads(one.removeprefix("data: ")) for one in reply.text.split("\n\n") if one]


def titles(api, route, **parameters):
    found = api.get(f"/api/calendar/{route}", params=parameters).json()
    assert found["count"] == len(found["events"])
    return [one["title"] for one in found["events"]]


def test_an_answer_names_each_file_once(api, household):
    answer = api.post("/api/ask", json=LANDLORD).json()
    assert "1,150" in answer["answer"] and answer["generated"] is False
    assert answer["retrieval_time_ms"] >= 0 and answer["synthesis_time_ms"] >= 0
    paths = [one["file_path"] for one in answer["sources"]]
    assert len(paths) == len(set(paths))
    flat = answer["sources"][paths.index(str(household / "notes/Flat.md"))]
    assert flat["file_name"] == "Flat.md" and flat["relevance"] > 0
    assert f"[{flat['citations'][0]}]" in answer["answer"]
    assert api.post("/api/ask", json=LANDLORD | {"include_sources": False}).json()["sources"] == []


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/api/ask", {"question": " "}),
        ("/api/ask", {"question": "why " * 10_000}),
        ("/api/briefing", {"person_name": ""}),
        ("/api/calendar/upcoming?days=31", None),
        ("/api/calendar/search?q=+", None),
        ("/api/people/search", None),
    ],
)
def test_a_bad_request_gets_400(api, path, body):
    reply = api.request("POST" if body else "GET", path, json=body)
    assert reply.status_code == 400 and reply.json()["detail"]


def test_upcoming_events_include_one_under_way_and_are_in_lifeos_shape(api, store, notes):
    events = calendar(
        "X-WR-CALNAME:Work",
        event("Over", f"{day(-1)}T090000"),
        event("Holiday", f"VALUE=DATE:{day(0)}"),
        event("Review", f"{day(2)}T140500", "DURATION:PT1H", "LOCATION:Room 2"),
        event("Far", f"{day(20)}T090000"),
    )
    index(store, notes, {"work.ics": events})
    holiday, review = api.get("/api/calendar/upcoming").json()["events"]
    assert holiday["is_all_day"] and holiday["start_formatted"] == f"{date.today():%A, %B %d, %Y}"
    assert review["start_formatted"] == f"{date.today() + timedelta(2):%A, %B %d, %Y} at 02:05 PM"
    assert "T15:05:00" in review["end_time"]
    assert (review["location"], review["source_account"]) == ("Room 2", "Work")
    assert titles(api, "upcoming", days=30, account="work") == ["Holiday", "Review", "Far"]
    assert titles(api, "upcoming", max_results=1) == ["Holiday"]
    assert titles(api, "upcoming", account="club") == []


def test_events_are_searched_by_word_attendee_and_days(api, household):
    assert titles(api, "search", attendee="ines") == ["Lease signing", "Boiler visit with the landlord"]
    assert titles(api, "search", attendee="ines", days_back=5) == ["Boiler visit with the landlord"]
    assert titles(api, "search", q="review", attendee="tomas@example.org") == ["Design review"]


def test_people_are_found_by_part_of_a_name_or_email(api, household):
    [ines] = api.get("/api/people/search?q=HARBOUR-lets").json()["people"]
    assert (ines["canonical_name"], ines["company"], ines["birthday"]) == (
        "Ines Moreau",
        "Harbour Lets",
        "04-12",
    )
    assert ines["meeting_count"] == 2 and ines["days_since_contact"] in (11, 12)
    [priya] = api.get("/api/people/search?q=priya").json()["people"]
    assert (
        priya["days_since_contact"] == 999 and priya["relationship_strength"] < ines["relationship_strength"]
    )


def test_a_briefing_says_how_much_is_known(api, store, household):
    found = api.get("/api/briefing/Ines Moreau").json()
    assert (found["status"], found["action_items_count"], found["notes_count"]) == ("success", 1, 1)
    assert "spare key to the cellar (Flat.md)" in found["briefing"] and "Boiler visit" in found["briefing"]
    assert str(household / "notes/Flat.md") in found["sources"]
    index(store, household, {"more.vcf": card("Ines Koch", "EMAIL:koch@example.org")})
    assert "Ines Koch" in api.post("/api/briefing", json={"person_name": "Ines"}).json()["detail"]
    found = api.post("/api/briefing", json={"person_name": "Ines", "email": "koch@example.org"}).json()
    assert (found["status"], found["person_name"]) == ("limited", "Ines Koch")
    assert api.get("/api/briefing/Ines Koch?email=new@example.org").json()["status"] == "limited"
    assert api.get("/api/briefing/Nobody Known").json()["status"] == "not_found"


def test_a_conversation_streams_is_kept_and_is_deleted(api, household):
    created = api.post("/api/conversations", json={})
    id = created.json()["id"]
    assert created.status_code == 201
    events = streamed(api, id)
    assert [one["type"] for one in events] == ["routing", "sources", "content", "title_update", "done"]
    assert "title_update" not in [one["type"] for one in streamed(api, id)]
    [listed] = api.get("/api/conversations").json()["conversations"]
    assert (listed["title"], listed["message_count"]) == (LANDLORD["question"], 4)
    answer = api.get(f"/api/conversations/{id}").json()["messages"][1]
    assert (answer["content"], answer["sources"]) == (events[2]["content"], events[1]["sources"])
    assert api.delete(f"/api/conversations/{id}").status_code == 204
    assert api.get(f"/api/conversations/{id}").status_code == 404
    assert api.post(f"/api/conversations/{id}/ask", json=LANDLORD).status_code == 404


def test_a_written_answer_streams_and_an_interrupted_one_falls_back_to_quotes(api, service, household):
    id = api.post("/api/conversations").json()["id"]
    with scripted() as llm:
        service.store.for_agent(None).config = Config(llm_url=llm.url)
        llm.replies += [says("The rent ", "stays [1]."), (200, {}, [chunk("The rent ")]), (500, {}, [])]
        written, cut = streamed(api, id), streamed(api, id)
        plain = api.post("/api/ask", json=LANDLORD)
    assert "".join(one.get("content", "") for one in written) == "The rent stays [1]."
    assert written[-1]["generated"] and not cut[-1]["generated"]
    assert [one["failure"] for one in cut if "failure" in one] == cut[-1]["notices"][-1:]
    assert cut[-2]["content"].startswith(asking.QUOTING)
    assert plain.status_code == 200 and "quoted instead" in plain.json()["notices"][-1]


def test_an_answer_that_cannot_be_kept_ends_in_an_error(api, household, monkeypatch):
    def full(*_):
        raise StorageFailed("The disk is full.")

    monkeypatch.setattr(chats.Chats, "add_answer", full)
    id = api.post("/api/conversations").json()["id"]
    assert streamed(api, id)[-1] == {"type": "error", "message": "The disk is full."}


def test_ask_takes_filters_and_agenda_people_and_brief_give_the_librarys_shapes(api, store, household):
    def sources(**filters):
        return api.post("/api/ask", json={"question": "Who is my landlord?", **filters}).json()["sources"]

    assert sources() and {one["file_name"] for one in sources(kind="code")} == {"reminders.py"}
    assert api.get("/api/agenda?attendee=ines").json() == to_json(store.agenda(attendee="ines"))
    assert api.get("/api/people?query=ines").json()["people"][0]["company"] == "Harbour Lets"
    assert api.get("/api/brief?name=Ines").json() == to_json(store.brief("Ines"))
