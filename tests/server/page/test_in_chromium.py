"""The page as a person uses it."""

import re
import threading

import pytest

from perdure import Record
from perdure._base.config import Config
from tests.support.in_browser import expect, go, press, settled
from tests.support.life import calendar, card, day, event, index
from tests.support.llm import DONE, chunk, scripted

pytestmark = pytest.mark.filterwarnings("ignore::perdure.Notice")

VIEWS = ["search", "memories", "ask", "agenda", "people", "sessions", "recalled", "forgotten", "health"]


def test_a_record_and_a_memory_say_who_wrote_them(store, page):
    store.put(
        [Record("note", "Bees.", written_by="ada"), Record("fact", "Honey.", kind="memory", written_by="bo")]
    )
    go(page, "memories")
    expect(page.get_by_text("written by bo")).to_be_visible()
    go(page, "read?id=note")
    expect(page.get_by_text("written by ada")).to_be_visible()


def test_stored_html_scripts_and_links_stay_text(page, store, notes):
    html = "<img src=x onerror=window.ran=1><script>window.ran=1</script>"
    links = (
        "[a](javascript:window.ran=1) [b](JaVaScRiPt:void(0)) [c](data:text/html,x) [d](//example.org) "
        "<javascript:window.ran=1> [e](/page/sign-out) ![f](https://example.org/f.png) "
        "[g](mailto:a@example.org)"
    )
    text = f"The bee {html}\n\n{links}"
    files = {
        "bee.md": f"# {html}\n\n{text}",
        "a.vcf": card("Bee Keeper", f"ORG:{html}", "URL:javascript:window.ran=1"),
        "a.ics": calendar(event(html, f"{day(1)}T090000", f"LOCATION:{html}", uid="one")),
    }
    index(store, notes, files)
    store.remember(text, tags=[html])
    targets = "(links) => [...new Set(links.map((link) => link.getAttribute('href')))]"
    for view in (
        "search?q=bee",
        "memories",
        "agenda",
        "people",
        "people?name=Bee+Keeper",
        f"read?id={notes}/bee.md",
    ):
        go(page, view)
        expect(page.locator("main")).to_contain_text(html)
        assert page.locator("main :is(img, script)").count() == 0
        live = page.locator("main a:not([href^='#/'])").evaluate_all(targets)
        assert set(live) <= {"https://example.org/f.png", "mailto:a@example.org"}
    assert len(live) == 2 and page.evaluate("window.ran") is None


def test_an_answer_streams_cites_survives_a_reload_and_falls_back(household, page, service):
    go(page, "ask")
    rest = threading.Event()
    with scripted() as llm:
        service.store.config = Config(llm_url=llm.url)
        llm.replies += [
            (200, {}, [chunk("The rent is "), rest, chunk("fixed [1]."), DONE]),
            (200, {}, [chunk("Cut ")]),
        ]
        page.keyboard.type("What did I agree with my landlord?\n")
        expect(page.locator(".answer .prose")).to_have_text("The rent is")
        page.locator(".sources a").first.focus()
        rest.set()
        expect(page.get_by_text("Written by your language model")).to_be_visible()
        settled(page)
        expect(page.locator(".sources a").first).to_be_focused()
        page.get_by_label("Your question").focus()
        page.keyboard.type("And the boiler?\n")
        expect(page.locator(".answer").last).to_contain_text(
            re.compile("quoted instead.*Quoting the sources")
        )
    expect(page.locator(".answer").last).not_to_contain_text("Cut")
    settled(page)
    page.reload()
    expect(page.locator(".question")).to_have_count(2)
    page.get_by_role("link", name="Source 1").first.click()
    expect(page.locator(".reader")).to_contain_text("landlord")


def test_the_agenda_leads_to_a_briefing_and_health_checks_and_backs_up(household, page, store):
    go(page, "agenda")
    page.keyboard.press("ArrowRight")
    expect(page.locator(".entry .name")).to_have_text(["Choir"])
    press(page, "Today")
    page.get_by_role("searchbox").fill("boil")
    expect(page.locator(".entry .name")).to_have_text(["Boiler visit with the landlord"])
    page.get_by_role("link", name="Ines Moreau").click()
    page.get_by_role("link", name="spare key").click()
    expect(page.locator(".found")).to_contain_text(["spare key"])
    go(page, "health")
    press(page, "Back up")
    expect(page.get_by_text(f"Backed up and verified {store.count()} records")).to_be_visible()
    assert store.status().last_snapshot
    press(page, "Check")
    expect(page.get_by_text("The check found no damage")).to_be_visible()


def test_every_view_fits_a_narrow_screen_names_its_controls_and_shows_failure(household, page):
    page.set_viewport_size({"width": 320, "height": 640})
    for view in [*VIEWS, "people?name=Ines", f"read?id={household}/notes/Flat.md"]:
        go(page, view)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), view
        unnamed = r"- (?:button|link|searchbox|textbox|combobox|radio|img)(?::|$| \[)"
        assert not re.search(unnamed, page.locator("body").aria_snapshot(), re.MULTILINE), view
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", light)
    settled(page)
    page.route(
        re.compile("/(page|api)/"), lambda route: route.fulfill(status=503, json={"detail": "Disk full."})
    )
    for view in VIEWS:
        go(page, view)
        expect(page.locator("main").get_by_role("alert")).to_contain_text("Disk full.")
    page.unroute_all()
    press(page, "Try again")
    expect(page.get_by_text("Store and backups")).to_be_visible()
