"""Search and the reader say what a team sees, and offer only the buttons that work."""

import pytest

from perdure import Record
from perdure._server.service import Service
from tests.support.in_browser import expect, go, press
from tests.team.conftest import logins, make_team, team  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::perdure.Notice")


@pytest.fixture
def service(team, notes):  # noqa: F811
    bob = team.open("bob")
    bob.put([Record("theirs", "Hives on the roof.")])
    (notes / "count.py").write_text("def count():\n    pass\n\n\ncount()\n")
    bob.index(notes, embed=False)
    service = Service(team.open("eva").folder)
    yield service
    service.close(10)


def test_a_hit_is_shared_and_taken_back_but_not_a_colleagues(page, service):
    store = service.store
    store.put([Record("mine", "Hives by the shed.", private=True)])
    go(page, "search?q=hives&mode=keyword")
    mine, theirs = (page.locator(".hits li", has_text=word) for word in ("shed", "roof"))
    expect(page.locator(".hits li")).to_have_count(2)
    expect(mine.locator(".badge")).to_have_text("Private")
    expect(theirs.locator(".badge")).to_have_text("Shared")
    expect(theirs.get_by_role("button")).to_have_count(0)
    press(page, "Share")
    press(page, "Share it")
    expect(mine.locator(".badge")).to_have_text("Shared")
    assert not store.get("mine").private
    mine.get_by_role("link").click()
    expect(page.locator(".reader .badge")).to_have_text("Shared")
    press(page, "Make private")
    expect(page.locator(".reader .badge")).to_have_text("Private")
    assert store.get("mine").private

    go(page, "search?q=count&mode=keyword")
    page.keyboard.press("Enter")
    expect(page.locator("article").get_by_role("button")).to_have_text(["Definitions and callers"])
    page.keyboard.press("d")
    page.get_by_role("link", name="count.py:5").click()
    expect(page.locator(".found")).to_have_text(["count()"])
