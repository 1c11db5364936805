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

VIEWS = ["search", "memories", "ask", "agenda", "people", "health"]


def test_a_record_and_a_memory_say_who_wrote_them(store, page):
    store.put(
        [Record("note", "Bees.", written_by="ada"), Record("fact", "Honey.", kind="memory", written_by="bo")]
    )
    go(page, "memories")
    expect(page.get_by_text("written by bo")).to_be_visible()
    go(page, "read?id=note")
    expect(page.get_by_text("written by ada")).to_be_visible()


def test_searching_and_reading_by_keyboard_alone(household, page):
    page.get_by_role("radio", name="Notes").check()
    page.keyboard.press("/")
    page.keyboard.type("wardro")
    expect(page.locator(".hit mark")).to_have_text(["wardrobe"])
    settled(page)
    page.keyboard.press("ArrowDown")
    expect(page.locator(".hit").first).to_be_focused()
    page.locator(".hit:has(mark)").press("Enter")
    expect(page.locator("li li .found mark")).to_be_in_viewport()
    expect(page.locator(".prose strong")).to_have_text("morning sun")
    expect(page.get_by_role("cell", name="1,150")).to_have_css("text-align", "end")
    expect(page.get_by_role("img", name="To do")).to_have_count(2)
    page.keyboard.press("Escape")
    expect(page.locator(".hit:has(mark)")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("wardro")
    expect(page.get_by_role("radio", name="Notes")).to_be_checked()
    page.keyboard.press("4")
    expect(page.get_by_role("heading", name="Agenda")).to_be_visible()


def test_long_code_and_conversations_open_at_the_hit(page, store, notes):
    code = "".join(f"def step_{n}():\n    return {'honeycomb' if n == 900 else n}\n\n" for n in range(1200))
    index(store, notes, {"steps.py": code})
    turns = [
        f"## User\n\nQuestion {n}\n\n## Assistant\n\n{'Use `fern`.' if n == 400 else n}\n\n"
        for n in range(500)
    ]
    store.put([Record("talk", "".join(turns), kind="session")])
    go(page, "search?q=honeycomb&mode=keyword")
    page.keyboard.press("Enter")
    expect(page.locator(".line.found[data-line='2702'] mark")).to_be_in_viewport()
    press(page, "Show earlier")
    press(page, "Show more")
    numbers = page.locator(".line").evaluate_all("(lines) => lines.map((line) => +line.dataset.line)")
    assert numbers == list(range(numbers[0], 3601)) and len(numbers) > 1200
    go(page, "search?q=fern&mode=keyword")
    page.keyboard.press("Enter")
    expect(page.locator(".turn:not(.user) .found code mark")).to_be_in_viewport()
    press(page, "Forget")
    expect(page.get_by_text("no longer in the store")).to_be_visible()
    assert store.get("talk") is None
    press(page, "Undo")
    expect(page.get_by_text("Question 400")).to_be_visible()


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


def test_markdown_that_is_unclosed_or_endlessly_nested_still_reads(page, store):
    awkward = [
        ">" * 5000,
        "- " * 5000,
        "[" * 40_000,
        "*a " * 10_000,
        "`" * 50_000 + "a`",
        "# " + " " * 50_000,
    ]
    ordinary = "Title\n=====\n\n3. snake_case_name\n4. 2 * 3 * 4\n\n\\*plain\\* ~~old~~\n\n```\n**open"
    store.put([Record("odd", "\n\n".join([*awkward, ordinary]).replace("\n", "\r\n"))])
    go(page, "read?id=odd")
    expect(page.get_by_role("heading", name="Title")).to_be_visible()
    expect(page.locator("ol[start='3'] li")).to_have_text(["snake_case_name", "2 * 3 * 4"])
    expect(page.locator("p:has(del)")).to_have_text("*plain* old")
    expect(page.locator("pre").last).to_have_text("**open")


def test_memories_are_added_edited_related_forgotten_and_brought_back(page, store):
    old = store.remember("Bees swarm in May.", origin="agent")
    go(page, "memories")
    page.keyboard.press("n")
    page.get_by_label("Text").fill("Bees swarm in June.")
    page.get_by_label("Tags").fill("#garden, bees")
    press(page, "Save")
    card = page.get_by_role("article").first
    expect(page.get_by_role("article", name="June")).to_be_focused()
    [new] = store.records(tags=["garden", "bees"])
    assert new.origin == "person"

    press(page, "Edit")
    page.get_by_label("Tags").fill("")
    page.get_by_label("Text").fill("Bees swarm in July.")
    page.keyboard.press("Control+Enter")
    expect(card).to_contain_text("July")
    assert store.get(new.id).tags == []
    page.keyboard.press("u")
    expect(card).to_contain_text("June")

    press(page, "Worked")
    expect(card).to_contain_text("Confidence 40%")
    press(page, "Relate")
    page.get_by_label("Relation", exact=True).select_option("supersedes")
    page.get_by_role("radio", name=old.text).check()
    page.get_by_role("dialog").get_by_role("button", name="Relate").click()
    expect(page.get_by_role("article", name="May")).to_contain_text("Superseded by")
    press(page, "Remove this relation")
    expect(page.get_by_text("Superseded by")).to_have_count(0)

    press(page, "Make golden")
    expect(card).to_contain_text("Golden rule")
    press(page, "Forget")
    press(page, "Forget it")
    expect(page.get_by_role("article")).to_have_count(1)
    assert store.get(new.id) is None
    press(page, "Undo")
    expect(page.get_by_role("article")).to_have_count(2)
    assert store.get(new.id).golden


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
        rest.set()
        expect(page.get_by_text("Written by your language model")).to_be_visible()
        settled(page)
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
    expect(page.locator(".entry")).to_have_count(1)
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
