"""The page offers a login of a team only the buttons that work for it."""

import pytest

from perdure._server.service import Service
from tests.support.in_browser import expect, go, press
from tests.team.conftest import logins, make_team, team  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::perdure.Notice")


@pytest.fixture
def service(team, login):  # noqa: F811
    team.open("amy").remember("Never deploy on Fridays.", golden=True)
    bob = team.open("bob")
    bob.remember("Bob likes tabs.")
    bob.forget(bob.remember("Bob liked spaces.").id)
    service = Service(team.open(login).folder)
    yield service
    service.close(10)


def buttons(page, name):
    return page.get_by_role("article", name=name).get_by_role("button")


@pytest.mark.parametrize(("login", "on_colleagues"), [("eva", ["Worked", "Failed"]), ("rex", [])])
def test_a_colleagues_memory_is_shown_and_not_changed(page, service, on_colleagues):
    go(page, "memories")
    expect(page.get_by_role("article", name="tabs")).to_contain_text("Shared")
    expect(buttons(page, "tabs")).to_have_text(on_colleagues)
    expect(buttons(page, "Fridays")).to_have_count(0)

    press(page, "New memory")
    page.get_by_label("Text").fill("I keep bees.")
    page.get_by_label("Keep it private").check()
    press(page, "Save")
    expect(page.get_by_role("article", name="bees")).to_contain_text("Private")
    assert ("Share" in buttons(page, "bees").all_inner_texts()) == bool(on_colleagues)
    press(page, "Worked")
    expect(page.get_by_text("Its confidence went up.")).to_be_visible()
    press(page, "Make golden")
    expect(page.get_by_role("article", name="bees")).to_contain_text("Golden rule")
    service.store.mute(service.store.search("tabs", mode="keyword")[0].id, "stale")
    press(page, "Unmark")
    expect(page.get_by_text("You marked this")).to_have_count(0)

    go(page, "forgotten")
    expect(page.get_by_role("listitem")).to_contain_text("Only its author or an admin")


@pytest.mark.parametrize("login", ["eva"])
def test_a_member_shares_a_memory_and_takes_it_back(page, service):
    own = service.store.remember("I keep bees.", private=True)
    go(page, "memories")
    press(page, "Share")
    press(page, "Share it")
    expect(page.get_by_role("article", name="bees")).to_contain_text("Shared")
    assert not service.store.get(own.id).private
    expect(page.get_by_role("button", name="Make golden")).to_have_count(0)
    press(page, "Relate")
    page.get_by_label("Relation", exact=True).select_option("supersedes")
    expect(page.get_by_role("radio", name="Fridays")).to_be_disabled()
    press(page, "Cancel")
    press(page, "Make private")
    expect(page.get_by_role("article", name="bees")).to_contain_text("Private")


@pytest.mark.parametrize("login", ["eva", "amy"])
def test_sharing_is_offered_only_where_the_server_allows_it(api, service, login):
    service.store.remember("Never sell the bees.", golden=True, private=True)
    for word, is_allowed in (("bees", login == "amy"), ("tabs", False)):
        [hit] = api.get("/page/search", params={"q": word, "mode": "keyword"}).json()["hits"]
        assert hit["may_share"] == is_allowed
        assert api.get("/page/record", params={"id": hit["id"]}).json()["memory"]["may_share"] == is_allowed
        asked = {"id": hit["id"], "stop": not hit["private"]}
        answer = api.post("/api/share", json=asked, headers={"X-Perdure-Origin": "person"})
        assert answer.is_success == is_allowed
