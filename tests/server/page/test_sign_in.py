"""Signing in and out, and a page that outlives the daemon."""

import socket
import threading
from urllib.parse import urlsplit

import httpx2

from perdure._server import sign_in
from tests.support.in_browser import expect, go, press, settled

_BACKGROUND = "getComputedStyle(document.body).backgroundColor"


def works(url, key):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx2.get(f"{url}/api/status", headers=headers, trust_env=False, timeout=30).is_success


def test_the_link_signs_in_once(tab, chromium, cli, daemon):
    link = cli.json("ui")["url"]
    tab.goto(link)
    expect(tab.get_by_text("Nothing here yet")).to_be_visible()
    assert "code" not in tab.url and daemon.token not in tab.evaluate("JSON.stringify(localStorage)")
    tab.get_by_role("link", name="Memories").click()
    tab.reload()
    expect(tab.get_by_text("No memories yet")).to_be_visible()
    with chromium.new_context() as other:
        (late := other.new_page()).goto(link)
        expect(late.get_by_text("This link was used already")).to_be_visible()


def test_a_tab_outlives_a_restart_with_what_was_typed_but_its_old_key_does_not(tab, cli, daemon, store):
    url, _, _ = (link := cli.json("ui")["url"]).partition("/#")
    tab.goto(link)
    expect(tab.get_by_role("searchbox")).to_be_focused()
    go(tab, "memories")
    tab.keyboard.press("n")
    tab.keyboard.type("Half a thought")
    key = tab.evaluate("localStorage['perdure.key']")
    daemon.kill()
    expect(tab.locator("#banner")).to_contain_text("The daemon does not answer")
    cli("daemon", "start")
    expect(tab.locator("#banner")).to_be_empty()
    press(tab, "Save")
    expect(tab.get_by_role("article")).to_contain_text("Half a thought")
    assert store.count() == 1 and not works(url, key)


def test_if_another_program_takes_the_port_the_theme_stays(tab, cli, daemon):
    tab.goto(link := cli.json("ui")["url"])
    light = tab.evaluate(_BACKGROUND)
    press(tab, "Switch between light and dark")
    tab.goto("about:blank")
    daemon.kill()
    with socket.create_server(("127.0.0.1", urlsplit(link).port)):
        tab.goto(cli.json("ui")["url"])
        expect(tab.get_by_role("searchbox")).to_be_focused()
    assert tab.evaluate(_BACKGROUND) != light


def test_signing_out_ends_every_key_and_clears_every_tab(page, chromium, served, service, store):
    store.remember("The safe is behind the clock.")
    keys = [page.evaluate("localStorage['perdure.key']")]
    with chromium.new_context() as elsewhere:
        tabs = [page.context.new_page(), elsewhere.new_page(), page]
        for tab in tabs[:2]:
            tab.goto(f"{served.url}/#code={sign_in.new_code(service.folder)}")
            expect(tab.get_by_role("searchbox")).to_be_focused()
            keys.append(tab.evaluate("localStorage['perdure.key']"))
        for tab in tabs:
            go(tab, "memories")
            expect(tab.get_by_text("behind the clock")).to_be_visible()
        assert all(works(served.url, key) for key in keys)
        press(tabs[0], "Sign out")
        for tab in tabs:
            expect(tab.get_by_text("You are signed out")).to_be_visible()
            assert "behind the clock" not in tab.content()
    assert not any(works(served.url, key) for key in keys)


def test_a_sign_in_that_is_under_way_does_not_bring_back_a_revoked_key(service, monkeypatch):
    door = sign_in.SignIn(service.folder)
    key = door.make_key(door.redeem(sign_in.new_code(service.folder), 1))
    signing_out, write = threading.Thread(target=door.revoke), sign_in.atomic_write

    def write_late(path):
        signing_out.start()
        signing_out.join(0.3)
        return write(path)

    monkeypatch.setattr(sign_in, "atomic_write", write_late)
    assert door.redeem(sign_in.new_code(service.folder), 1)
    signing_out.join()
    assert not door.is_key(key, 1)


def test_a_view_that_failed_loads_again_when_the_daemon_is_back(page):
    page.route("**/*", lambda route: route.abort())
    go(page, "health")
    expect(page.locator("main").get_by_role("alert")).to_be_visible()
    page.unroute_all()
    expect(page.get_by_text("Store and backups")).to_be_visible()
    settled(page)
