"""The manual's examples run, its links resolve, and its reference matches the code."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from perdure._daemon import lifecycle
from tests.docs import pages, reference

SAMPLES = Path(__file__).with_name("home")


def for_each_page(found):
    return pytest.mark.parametrize("page", list(found), ids=pages.get_name)


@pytest.fixture
def sample_home(home, monkeypatch):
    """A home with a few files and no store. The working folder is a small project in it."""
    shutil.copytree(SAMPLES, home, dirs_exist_ok=True)
    monkeypatch.chdir(home / "src" / "app")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    yield
    lifecycle.stop(str(home.resolve() / ".perdure"))


@for_each_page(page for page in pages.PAGES if any(example.runs for example in pages.find_examples(page)))
def test_the_examples_run_and_print_what_is_shown(page, sample_home):
    names = {}
    for example in (one for one in pages.find_examples(page) if one.runs):
        if example.language == "python":
            exec(compile("\n" * example.line + example.text, page, "exec"), names)
            continue
        for command, shown in pages.split_commands(example.text):
            done = subprocess.run(
                ["bash", "-o", "pipefail", "-c", command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=120,
            )
            run = f"{pages.get_name(page)}:{example.line}\n$ {command}\n{done.stdout}"
            stated = re.search(r"# .*\bexits with (\d+)", command)
            assert done.returncode == (int(stated[1]) if stated else 0), run
            assert not shown.strip() or pages.is_match(shown, done.stdout), f"{run}\nThe page shows:\n{shown}"


@for_each_page(pages.PAGES)
def test_the_examples_that_do_not_run_at_least_parse(page):
    for example in (one for one in pages.find_examples(page) if not one.runs):
        if example.language == "python":
            compile("\n" * example.line + example.text, page, "exec")
        elif example.language == "console":
            pages.parse_commands("\n".join(command for command, _ in pages.split_commands(example.text)))
        else:
            pages.parse_commands(example.text)


@for_each_page(pages.PAGES)
def test_the_links_lead_to_a_file_and_a_heading(page):
    for link in (one for one in map(urlsplit, pages.find_links(page)) if not one.scheme):
        target = page.parent / unquote(link.path) if link.path else page
        assert target.exists(), link.geturl()
        assert not link.fragment or unquote(link.fragment) in pages.find_anchors(target), link.geturl()


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_reference_is_up_to_date(name):
    assert (reference.FOLDER / name).read_text() == reference.render_page(name), f"Run `{reference.COMMAND}`."


@pytest.mark.parametrize(
    ("shown", "is_match"),
    [
        ("one 1\ntwo\nthree", True),
        ("one ...\n...", True),
        ("...\nthree", True),
        ("one ...", False),
        ("two", False),
    ],
)
def test_only_the_dots_of_an_example_stand_for_other_text(shown, is_match):
    assert pages.is_match(shown, "one 1\ntwo\nthree\n") == is_match
