"""Ask, the agenda and people, in Chromium."""

import re
import threading

import pytest

from perdure._base.config import Config
from perdure._server import sign_in
from perdure._storage import halves
from tests.support.in_browser import expect, go, press, settled
from tests.support.life import calendar, card, day, event, guest, index, local_zone
from tests.support.llm import DONE, chunk, scripted

pytestmark = pytest.mark.filterwarnings("ignore::perdure.Notice")


def test_a_question_outlives_its_tab_and_a_reopened_answer_keeps_its_warnings(household, page, service):
    go(page, "ask")
    rest = threading.Event()
    with scripted() as llm:
        service.store.config = Config(llm_url=llm.url)
        llm.replies += [(200, {}, [chunk("The rent is "), rest, chunk("fixed [1]."), DONE])]
        page.keyboard.type("What did I agree with my landlord in 1999?\n")
        expect(page.locator(".answer .prose")).to_have_text("The rent is")
        page.reload()
        expect(page.locator(".question")).to_have_text("What did I agree with my landlord in 1999?")
        rest.set()
        expect(page.locator(".answer")).to_contain_text(re.compile("other times.*fixed.*Written by", re.S))


def test_a_question_that_was_not_sent_is_there_on_coming_back(page):
    go(page, "ask")
    page.keyboard.type("Where is the")
    go(page, "health")
    go(page, "ask")
    expect(page.get_by_label("Your question")).to_have_value("Where is the")


@pytest.mark.parametrize(
    ("daemon_zone", "zone"), [("Asia/Tokyo", "America/Los_Angeles"), ("America/Los_Angeles", "Asia/Tokyo")]
)
def test_days_are_the_browsers_wherever_the_daemon_is(
    chromium, served, service, store, notes, daemon_zone, zone
):
    events = [
        event("Holiday", "VALUE=DATE:20310301", "DTEND;VALUE=DATE:20310312"),
        event("Day before", "VALUE=DATE:20310309"),
        event("Fair", "VALUE=DATE:20310312", guest("Ana Silva", "ana@x.org")),
        event("First call", f"TZID={zone}:20310310T001500"),
        event("Last call", f"TZID={zone}:20310316T234500"),
        event("Day after", "VALUE=DATE:20310317"),
    ]
    with local_zone(daemon_zone), chromium.new_context(locale="en-GB", timezone_id=zone) as context:
        index(store, notes, {"a.ics": calendar(*events)})
        (page := context.new_page()).goto(f"{served.url}/#code={sign_in.new_code(service.folder)}")
        expect(page.get_by_role("searchbox")).to_be_focused()
        expect(page.locator(".hit", has_text="Fair")).to_contain_text("12 Mar 2031")
        go(page, "agenda")
        page.get_by_label("Go to a date").fill("2031-03-10")
        expect(page.locator(".entry .name")).to_have_text(["Holiday", "First call", "Fair", "Last call"])
        days = ["Monday 10 Mar 2031", "Wednesday 12 Mar 2031", "Sunday 16 Mar 2031"]
        expect(page.locator(".day h2")).to_have_text(days)
        expect(page.locator(".entry").first).to_contain_text("since 1 Mar 2031 · until 11 Mar 2031")
        page.get_by_role("link", name="Ana Silva").click()
        expect(page.get_by_role("link", name="Fair")).to_contain_text("12 Mar 2031")


def test_a_moved_occurrence_opens_as_itself(page, store, notes):
    series = event("Choir", f"{day(-6)}T180000", "RRULE:FREQ=WEEKLY", "LOCATION:Hall")
    moved = event(
        "Choir, outdoors", f"{day(2)}T193000", f"RECURRENCE-ID:{day(1)}T180000", "LOCATION:Park", uid="Choir"
    )
    index(store, notes, {"a.ics": calendar(series, moved)})
    for view in ("agenda", "ask"):
        go(page, view)
        if view == "ask":
            page.keyboard.type("When is the next choir?\n")
            settled(page)
        page.locator(".entry a, .sources a").first.press("Enter")
        expect(page.get_by_role("heading", name="Choir, outdoors")).to_be_visible()
        expect(page.locator(".facts")).to_contain_text(re.compile("19:30.*Park"))
    page.get_by_role("link", name="The whole series").click()
    expect(page.locator("main")).to_contain_text("Hall")


def test_everybody_who_is_listed_can_be_opened(page, store, notes):
    details = ("TEL;TYPE=cell:555 0001", "ADR:;;1 Elm St;Porto;;;", "NOTE:Has the spare key.")
    cards = [card("Ana Silva", "EMAIL:home@x.org", *details), card("Rui Costa", "EMAIL:home@x.org")]
    cards += [card("Mum", f"TEL:555 010{number}") for number in (1, 2)]
    cards += [card(f"Zed {number}", f"EMAIL:{number}@x.org") for number in range(50)]
    index(store, notes, {"a.vcf": "".join(cards)})
    go(page, "people")
    press(page, "Show more")
    expect(page.locator(".people li")).to_have_count(54)
    page.get_by_role("searchbox").fill("silva ana")
    expect(page.locator(".people li")).to_have_count(1)
    page.get_by_role("link", name="Ana Silva").click()
    expect(page.locator(".facts")).to_contain_text(re.compile(r"\(mobile\).*1 Elm St, Porto.*spare key"))
    for name, second in (("Mum", "555 0102"), ("home@x.org", "Rui Costa")):
        go(page, f"people?name={name}")
        page.get_by_role("link", name=second).click()
        expect(page.locator(".facts")).to_be_visible()
        expect(page.locator("article")).to_contain_text(second)


def test_a_memory_keeps_every_character_wherever_it_is_quoted(page, store):
    text = r"Ana Silva set __tr0ub4dor__ on \\nas\photos\_2024 &amp; `a[1]` [b](c) for https://x.org/a_b_"
    store.remember(text)
    for view in ("memories", "search?q=photos&mode=keyword", "people?name=Ana+Silva"):
        go(page, view)
        expect(page.locator("main")).to_contain_text(text)
    go(page, "ask")
    page.keyboard.type("# Ana Silva photos\n")
    for _ in ("asked", "reopened"):
        expect(page.locator(".sources")).to_be_visible()
        expect(page.locator(".question")).to_have_text("# Ana Silva photos")
        expect(page.locator(".answer .prose")).to_contain_text(text.replace("[1]", "(1)"))
        expect(page.locator(".answer .prose .citation")).to_have_count(1)
        page.reload()


def test_a_view_that_lacks_the_teams_records_says_so(page, store, monkeypatch):
    store.remember("Ana Silva keeps bees.")
    monkeypatch.setattr(halves, "describe_missing", lambda _: ["The team's records are missing."])
    for view in ("agenda", "people", "people?name=Ana+Silva"):
        go(page, view)
        assert page.locator("main .notice").all_inner_texts() == ["The team's records are missing."]
