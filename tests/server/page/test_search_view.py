"""The page's search, and the parts that all its lists share."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from perdure import Record
from tests.support.in_browser import expect, go, press, settled
from tests.support.life import calendar, day, event, index

pytestmark = pytest.mark.filterwarnings("ignore::perdure.Notice")
on_both = pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)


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


@pytest.mark.real_model
def test_a_finished_word_counts_although_a_longer_one_is_stored(api, store):
    store.put(
        [
            Record("garage", "Luis, the mechanic on Mill Road, services the Volvo."),
            Record("climate", "Our carbon footprint fell this year."),
            Record("bread", "Sourdough needs a night in the fridge."),
        ]
    )
    store.embed()
    found = api.get("/page/search", params={"q": "who fixes my car"}).json()
    ids = [hit["id"] for hit in found["hits"]]
    assert ids == [hit.id for hit in store.search("who fixes my car")] and ids[0] == "garage"
    assert found["completed"] == "who fixes my carbon"


@on_both
def test_a_past_period_has_only_what_took_place_in_it(api, store, notes):
    def utc(hours):
        return f"{datetime.now(UTC) + timedelta(hours=hours):%Y%m%dT%H%M%SZ}"

    yearly = [event(f"Birthday {n}", f"{day(-400 - n)}T090000", "RRULE:FREQ=YEARLY") for n in range(6)]
    events = [event("Run", utc(-24 * 50 - 2), "RRULE:FREQ=DAILY"), event("Dentist", utc(-3)), *yearly]
    index(store, notes, {"a.ics": calendar(*events, event("Wedding", f"{day(90)}T090000"))})
    found = api.get("/page/search?kind=event&since=1d&limit=2").json()
    assert {hit["title"][0] for hit in found["hits"]} == {"Run", "Dentist"} and not found["has_more"]
    assert all(
        datetime.now(UTC) - datetime.fromisoformat(hit["date"]) < timedelta(1) for hit in found["hits"]
    )


@on_both
def test_hits_narrow_by_tag_and_project_show_contradictions_and_follow_the_store(store, page):
    old = store.remember("Deploys go out on Friday.", project="example.com/acme/app", tags=["Ops"])
    new = store.remember("Deploys wait until Monday.", project="example.com/acme/app")
    store.relate(new.id, "contradicts", old.id)
    store.put([Record("list", "Deploys of the garden hose.", tags=["home"])])
    go(page, "search?q=deploys&mode=keyword")
    expect(page.locator(".doubt")).to_have_text([f"Contradicts {old.text}", f"Outdated by {new.text}"])
    page.get_by_label("Project").select_option(label="acme/app")
    expect(page.locator(".hit")).to_have_count(2)
    page.get_by_label("Tag").select_option(label="#ops")
    expect(page.locator(".hit")).to_have_count(1)
    page.reload()
    expect(page.get_by_label("Tag")).to_have_value("ops")
    expect(page.locator(".hit")).to_have_count(1)

    go(page, "search?q=hose&mode=keyword")
    page.keyboard.press("Enter")
    press(page, "Forget")
    expect(page.get_by_text("no longer in the store")).to_be_visible()
    press(page, "Back")
    expect(page.get_by_text("Nothing found")).to_be_visible()
    press(page, "Undo")
    page.locator(".hit").focus()
    store.put([Record("new", "Hose, hose, hose.", tags=["fresh"])])
    expect(page.locator(".hit")).to_have_count(2)
    expect(page.locator(".hit", has_text="garden")).to_be_focused()
    expect(page.get_by_label("Tag")).to_contain_text("#fresh")


def test_keys_pressed_while_the_results_load_wait_for_them(store, page):
    store.put([Record("a", "Bees, bees and bees."), Record("b", "Bees and a wasp."), Record("c", "Newest.")])
    held = []
    for keys, text in ((["Enter"], "Bees, bees"), (["ArrowDown", "ArrowDown", "Enter"], "a wasp")):
        go(page, "search?mode=keyword")
        page.route(re.compile("/page/search"), lambda route: held.append(route), times=1)
        page.keyboard.type("bees")
        for key in keys:
            page.keyboard.press(key)
        for _ in range(1000):  # The route may hear of the request only after the last key.
            if not held:
                page.wait_for_timeout(20)
        held.pop().continue_()
        expect(page.locator(".reader .text")).to_contain_text(text)


_REFRESH = "document.getElementById('query').dispatchEvent(new Event('input'))"


def test_a_refresh_does_not_undo_a_move_to_another_view(page):
    settled(page)
    page.evaluate(f"location.hash = '#/health'; {_REFRESH}")
    expect(page.get_by_text("Store and backups")).to_be_visible()


def test_a_refresh_during_a_press_does_not_lose_the_click(store, page):
    store.put([Record("log", "".join(f"error {n}\n" for n in range(40)))])
    go(page, "search?q=error&mode=regex")
    page.reload()  # So that the write above causes no refresh of its own.
    page.get_by_role("button", name="Show more").hover()
    page.mouse.down()
    with page.expect_request_finished(lambda request: "/page/search" in request.url):
        page.evaluate(_REFRESH)
    page.wait_for_timeout(200)
    page.mouse.up()
    expect(page.locator(".summary")).to_have_text("40 matching lines")


def test_a_refresh_during_a_press_does_not_undo_what_the_click_did(page):
    page.evaluate(
        """async () => {
            const { loader } = await import("/static/parts.js");
            const { h } = await import("/static/dom.js");
            const box = document.querySelector("main").appendChild(h(""));
            let checked = false;
            const onchange = () => (checked = true);
            window.load = loader(box, async () => h("input", { type: "checkbox", checked, onchange }));
            await load();
        }"""
    )
    page.get_by_role("checkbox").hover()
    page.mouse.down()
    page.evaluate("void load()")
    page.mouse.up()
    settled(page)
    expect(page.get_by_role("checkbox")).to_be_checked()


def test_show_more_leaves_the_focus_where_the_user_has_moved_it(store, page):
    store.put([Record("log", "".join(f"error {n}\n" for n in range(40)))])
    go(page, "search?q=error&mode=regex")
    page.get_by_role("button", name="Show more").evaluate(
        "(more) => { more.focus(); more.click(); document.getElementById('query').focus(); }"
    )
    expect(page.locator(".summary")).to_have_text("40 matching lines")
    settled(page)
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_a_list_says_where_it_stops_and_matching_lines_are_not_the_best(store, page):
    store.put([Record("log", "".join(f"error {n}\n" for n in range(40)))])
    go(page, "search?q=error&mode=regex")
    expect(page.locator(".summary")).to_have_text("The first 20 matching lines")
    press(page, "Show more")
    expect(page.locator(".hit").nth(20)).to_be_focused()
    expect(page.locator(".summary")).to_have_text("40 matching lines")
    expect(page.locator(".rest")).to_have_count(0)
    go(page, "search?q=error&collection=elsewhere")
    expect(page.locator(".notice")).to_contain_text("elsewhere")
    expect(page.locator("main")).not_to_contain_text("perdure")


@pytest.mark.parametrize("kind", ["commit", "mail"])
def test_every_kind_of_record_can_be_found_and_read(store, page, kind):
    store.put([Record("one", "Keep __slots__ here.", kind=kind, title="Slots")])
    go(page, f"search?q=keep&kind={kind}")
    page.get_by_role("link", name=kind).click()
    expect(page.locator(".reader .text")).to_have_text("Keep __slots__ here.")


def test_a_double_click_acts_once_and_a_dialog_keeps_what_was_typed(page):
    page.evaluate(
        """async () => {
            const { button, dialog } = await import("/static/parts.js");
            const { h } = await import("/static/dom.js");
            const card = (n) => button(`Card ${n}`, () => cards.replaceChildren(card(n + 1)));
            const cards = h("", card(1));
            const write = () => dialog("Write", h("textarea"), "Save", () => {});
            document.querySelector("main").replaceChildren(cards, button("Write", write));
        }"""
    )
    page.get_by_role("button", name="Card 1").dblclick()
    expect(page.get_by_role("button", name="Card")).to_have_text("Card 2")
    press(page, "Write")
    page.keyboard.type("A long thought")
    for _ in range(3):
        page.keyboard.press("Escape")
    expect(page.get_by_role("textbox")).to_have_value("A long thought")
    press(page, "Discard it")
    expect(page.get_by_role("dialog")).to_have_count(0)
