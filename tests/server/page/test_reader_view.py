"""The page's reader: where it opens, what it draws, and what it tells about code."""

import pytest

from perdure import Record
from tests.ingest.test_files import docx, paragraph, pdf
from tests.support.agents import Session
from tests.support.in_browser import expect, go, press
from tests.support.life import index
from tests.support.repositories import Repository, at

pytestmark = pytest.mark.filterwarnings("ignore::perdure.Notice")
on_both = pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)


def open_hit(page, query):
    go(page, f"search?q={query}&mode=keyword")
    page.locator(".hit").first.click()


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


def test_a_hit_opens_at_its_passage_in_every_format(page, store, notes):
    def lines(word, form="{}"):
        return [form.format(f"The {word} is here" if n == 250 else f"Filler number {n}") for n in range(300)]

    files = {
        "quokka.pdf": pdf(*lines("marsupial")[200:]),
        "a.docx": docx("".join(map(paragraph, lines("wombat")))),
        "a.txt": "\n".join(lines("numbat")),
        "table.md": "\n".join(["| a | b |", "|---|---|", *lines("bilby", "| {} | 1 |")]),
        "block.md": "\n".join(["```python", *lines("dingo", "x = '{}'"), "```"]),
        "one-line.md": " ".join(
            lines(
                "echidna",
                "{}, and a good many more words that say nothing at all, again and again, at great length.",
            )
        ),
    }
    index(store, notes, files)
    page.set_viewport_size({"width": 360, "height": 640})
    for word in ("marsupial", "wombat", "numbat", "bilby", "dingo", "echidna"):
        open_hit(page, word)
        expect(page.locator(".text mark")).to_be_in_viewport()
        assert page.evaluate("scrollY > 1000 && document.documentElement.scrollWidth <= innerWidth"), word
    # A hit by meaning has lines, but no word to mark.
    for name, line in (("a.txt", 251), ("a.docx", 251), ("table.md", 253), ("block.md", 252)):
        go(page, f"read?id={notes / name}&lines={line}")
        expect(page.locator(".found")).to_contain_text("is here")
        expect(page.locator(".found")).to_be_in_viewport()


def test_what_is_not_markdown_keeps_every_character(page, store, notes):
    text = r"password __tr0ub4dor__ on \\nas\photos\_2024 **x** `y` [a](b)"
    files = dict.fromkeys(("a.txt", "a.rst", "a.org", "a.html", "a.log"), text)
    index(store, notes, files | {"a.docx": docx(paragraph(text))})
    go(page, "search?q=password&mode=keyword")
    expect(page.locator(".excerpt")).to_have_text([text] * 6)
    talk = f"## User (2026-03-14T09:00:00Z, main)\n\n{text}\n\n## Assistant\n\nIt is **fine**.\n"
    store.put([Record("talk", talk, kind="session")])
    for name in (*files, "a.docx"):
        go(page, f"read?id={notes / name}")
        expect(page.locator(".text")).to_have_text(text)
    go(page, "read?id=talk")
    expect(page.locator(".turn.user .plain")).to_have_text(text)
    expect(page.locator(".turn strong")).to_have_text("fine")


def test_an_open_record_follows_the_store_and_stays_where_it_is(page, store):
    text = "".join(f"Paragraph {n}.\n\n" for n in range(700))
    store.put([Record("long", text)])
    go(page, "read?id=long")
    press(page, "Show more")
    page.get_by_text("Paragraph 690.").scroll_into_view_if_needed()
    store.put([Record("long", text + "The end.")])
    expect(page.get_by_text("The end.")).to_be_attached()
    expect(page.get_by_text("Paragraph 690.")).to_be_in_viewport()


@on_both
def test_code_is_coloured_and_leads_to_definitions_callers_and_commits(page, store, tmp_path):
    repository = Repository.create(tmp_path / "app")
    prices = '# 🐝 <b>\ndef total(cart):\n    return "<img src=x>", 20\n'
    callers = "from prices import total\n\n\ndef pay(cart):\n" + "    total(cart)\n" * 35
    repository.commit(
        "Add prices", {"prices.py": prices, "pay.py": callers, "old.py": "def total():\n    pass\n"}
    )
    prices = prices.replace("20", "21")
    repository.commit("Raise the tax\n\nThe law changed.", {"prices.py": prices}, minute=5, author="Bo")
    store.index(repository.path, embed=False)
    session = Session(tmp_path / "transcripts", repository.path, "maker")
    session.start = at(1)
    session.write("user", "Please apply the new rate of tax to the total.")
    edit = {"file_path": str(repository.path / "prices.py")}
    session.write("assistant", [{"type": "tool_use", "id": "one", "name": "Edit", "input": edit}])
    session.write("assistant", [{"type": "text", "text": "The rate is 21 now."}])
    store.index(session.path, embed=False)

    go(page, f"read?id={repository.path}/pay.py")
    page.locator("[data-line='5'] .identifier").first.click()
    expect(page.locator(".rest")).to_contain_text("31 of 36")
    expect(page.get_by_role("button", name="Show 1 other of this name")).to_be_visible()
    expect(page.get_by_role("link", name="pay.py:5 · in pay")).to_contain_text("total(cart)")
    page.get_by_role("link", name="def total(cart)").click()
    expect(page.locator(".text .keyword")).to_have_text(["def", "return"])
    expect(page.locator(".text .comment")).to_have_text("# 🐝 <b>")
    assert page.locator(".text").text_content() == prices and not page.locator("main :is(img, b)").count()

    page.locator("[data-line='2']").click(position={"x": 20, "y": 8})
    expect(page.locator(".change h3")).to_have_text(["Add prices"])
    press(page, "Close")
    page.keyboard.press("w")
    page.get_by_role("searchbox", name="Lines").fill("3")
    expect(page.locator(".change h3")).to_have_text(["Raise the tax", "Add prices"])
    expect(page.locator(".change").first).to_contain_text("The law changed.")
    page.locator(".change").get_by_role("link").click()
    expect(page.locator(".turn.user")).to_contain_text("new rate of tax")
    press(page, "Back")
    expect(page.locator("h1")).to_have_text("prices.py")
    page.keyboard.press("d")
    page.get_by_role("searchbox", name="A name").fill("pay")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("pay.py")


def test_a_fenced_block_is_coloured_by_its_language(page, store):
    store.put([Record("note", "```sql\nSELECT 'a'\n```\n\n```nonsense\nSELECT\n```")])
    go(page, "read?id=note")
    expect(page.locator("pre .keyword")).to_have_text(["SELECT"])


def test_code_that_is_too_long_to_colour_says_so(page, store):
    store.put([Record("note", f"```sql\nSELECT 1\n{'1 + ' * 600}\n```")])
    go(page, "read?id=note")
    expect(page.locator("pre .keyword")).to_have_text(["SELECT"])
    expect(page.get_by_text("Some of this code is too long to colour.")).to_be_visible()
