"""A memory that contradicts another is noticed, comes first, and marks the older one."""

import pytest

from perdure._core.claims import Claims


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("keep colorama", "drop colorama"),
        ("Keep colorama for Windows terminals.", "Drop colorama, because rich does the same."),
        ("We decided to keep colorama as a dependency.", "Remove colorama from the dependencies."),
        ("Use YAML for the config.", "Scrap YAML, use tomllib."),
        ("We use pnpm, not npm.", "We use npm, not pnpm."),
        ("We use pnpm.", "We moved from pnpm to bun."),
        ("We use Redis for the cache.", "We no longer use Redis."),
        ("Use pip to install packages.", "From now on, use uv instead of pip."),
        ("I prefer tabs over spaces.", "I prefer spaces over tabs."),
        ("I prefer tabs for indentation.", "I prefer spaces for indentation."),
        ("Always squash commits.", "Never squash commits."),
        ("Telemetry is enabled by default.", "Telemetry is disabled by default."),
        ("The API listens on port 8080.", "The API now listens on port 9090."),
        ("The request timeout is 30 seconds.", "The request timeout is 60 seconds."),
        ("We deploy on Fridays.", "We deploy on Tuesdays."),
        ("The default branch is master.", "The default branch is main."),
        ("The capital of Ruritania is Strelsau.", "The capital of Ruritania is Zenda."),
        ("Ada Okafor is married to Chidi Eze.", "Ada Okafor is married to Tom Reed."),
        ("Tom Reed plays the position of goalkeeper.", "Tom Reed plays the position of midfielder."),
        ("Priya lives in Lisbon.", "Priya lives in Porto."),
        ("J. R. Hartley was born in the city of York.", "J. R. Hartley was born in the city of Leeds."),
    ],
)
def test_these_contradict(old, new):
    assert Claims(new).contradict(Claims(old)) and Claims(old).contradict(Claims(new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("keep colorama", "keep click"),
        ("drop colorama", "Don't use colorama."),
        ("colorama breaks on old consoles.", "drop colorama"),
        ("We use pnpm.", "We use PostgreSQL."),
        ("We use pnpm, not npm.", "Never use npm."),
        ("Use Redis for sessions.", "Use Redis for queues."),
        ("Use mocks in unit tests.", "Never use mocks in integration tests."),
        ("Never push to main.", "Always push to a feature branch."),
        ("Never commit secrets.", "Always commit the lockfile."),
        ("Never deploy on Fridays.", "Never deploy on Sundays."),
        ("The capital of France is Paris.", "The capital of Spain is Madrid."),
        ("The API listens on port 8080.", "The database listens on port 5432."),
        ("The billing service is slow.", "The billing service is documented."),
        ("Priya likes tea.", "Priya likes Lisbon."),
        ("Priya lives in Lisbon.", "Priya works in Porto."),
        ("Note 1 about ferns", "Note 2 about ferns"),
        ("Use pytest for tests.", "Use ruff for linting."),
        ("Use ruff format before a commit.", "Drop the format argument."),
        ("Keep the tests fast.", "Remove flaky tests."),
    ],
)
def test_these_do_not(old, new):
    assert not Claims(new).contradict(Claims(old)) and not Claims(old).contradict(Claims(new))


def ranked(store, query="keep colorama", **filters):
    return [(hit.id, hit.memory.outdated_by) for hit in store.search(query, mode="keyword", **filters)]


def test_the_newer_comes_first_however_often_the_user_changes_their_mind(store):
    for new, old in [("keep", None), ("drop", "keep"), ("keep", "drop"), ("drop", "keep")]:
        store.remember(f"{new} colorama", id=new)
        assert ranked(store) == [(new, [])] + [(old, [new])] * bool(old)
    store.forget("drop")
    assert ranked(store) == [("keep", [])]


def test_the_newer_is_shown_even_if_only_the_older_matches(store):
    store.remember("Keep colorama for Windows.", id="keep")
    store.remember("Drop colorama.", id="drop")
    assert ranked(store, "Windows") == [("drop", []), ("keep", ["drop"])]


def test_a_project_outdates_a_global_memory_only_for_itself(store):
    store.remember("keep colorama", id="keep")
    store.remember("drop colorama", id="drop", project="widgets")
    assert store.remember("keep colorama", project="gadgets", id="other").relations == []
    assert ranked(store, project="widgets") == [("drop", []), ("keep", ["drop"])]
    assert dict(ranked(store, project="gadgets")) == {"keep": [], "other": []}


def test_nothing_outdates_a_golden_rule(store):
    store.remember("keep colorama", id="keep", golden=True)
    assert store.remember("drop colorama", origin="agent").relations == []
    store.remember("remove colorama")
    assert ranked(store)[0] == ("keep", [])


@pytest.mark.parametrize("revised", ["keep", "drop"])
def test_a_revision_that_settles_it_removes_the_link(store, revised):
    store.remember("keep colorama", id="keep")
    store.remember("drop colorama", id="drop")
    store.remember("colorama is a library", id=revised)
    assert [one.relations for one in store.records()] == [[], []]


def test_the_command_line_says_so_and_lists_it_until_it_is_settled(cli):
    cli.json("remember", "keep colorama", "--id", "keep")
    said = cli.json("remember", "drop colorama", "--id", "drop")
    assert said["contradicts"] == [{"id": "keep", "text": "keep colorama"}]
    assert [one["id"] for one in cli.json("list", "--review")["records"]] == ["drop"]
    cli.json("relate", "drop", "supersedes", "keep")
    assert cli.json("list", "--review")["records"] == []


def test_ask_quotes_the_newer_first_and_marks_the_older(store):
    store.remember("Keep colorama for coloured output on Windows.")
    store.remember("Drop colorama.")
    assert store.ask("keep colorama for coloured output on Windows?").answer.split("\n\n")[1:] == [
        "“Drop colorama.” [1]",
        "“Keep colorama for coloured output on Windows.” [2] (outdated by [1])",
    ]
