"""Help and error messages for new users."""

import os
import pty
import shutil
import subprocess
from contextlib import suppress

import pytest

from perdure._cli.commands import COMMANDS
from tests.docs.pages import parse_commands
from tests.support.hub import Hub, tiny_model


def test_no_arguments_shows_first_steps_on_one_screen(cli, location):
    code, out, _ = cli()
    assert code == 0 and len(out.splitlines()) <= 24 and not os.path.exists(location)
    assert set(COMMANDS) <= set(out.split()) and out.index("perdure search") < out.index("Commands:")
    assert all(f"\n  {name} " in cli("--help").out for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_has_examples_that_parse(cli, name):
    code, out, _ = cli(name, "--help")
    assert code == 0 and out.startswith(f"usage: perdure {name}") and out == cli("help", name).out
    assert name in parse_commands(out.partition("\nexamples:\n")[2])


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["serach", "x"], "Did you mean `perdure search`?"),
        (["rem", "x"], "Did you mean `perdure remember`?"),
        (["rm", "x"], "Did you mean `perdure forget`?"),
        (["xyzzy"], "'xyzzy'. See `perdure --help`."),
        (["when is the rent due"], "put `search` before it"),
        (["search", "x", "--tags", "a"], "Did you mean --tag?"),
        (["search", "x", "-n", "3"], "Did you mean --limit?"),
        (["-V"], "Did you mean --version?"),
        (["import", "."], "`perdure rescue`"),
        (["search", "-Werror"], "goes after --"),
        (["--limit", "3", "search", "x"], "go after the command"),
        (["search", "when", "is", "rent", "due"], "goes in quotes"),
        (["remember", "buy", "milk"], "goes in quotes"),
        (["feedback", "abc"], "required: OUTCOME"),
        (["list", "--kind", "notes"], "--kind: invalid choice: 'notes'"),
        (["list", "--since"], "--since: expected one argument"),
    ],
)
def test_a_typing_mistake_gets_a_suggestion(cli, words, advice):
    code, out, err = cli(*words)
    assert code and not out and advice in err


@pytest.mark.parametrize(
    "words", ["search x", "ask x", "list", "index", "roots", "collections", "agenda", "people"]
)
def test_an_empty_store_suggests_the_next_step(cli, words):
    code, _, err = cli(*words.split())
    assert code == 0 and "index" in err


@pytest.mark.parametrize("words", ["search x", "ask x", "list", "collections"])
def test_an_empty_store_is_named_since_it_may_be_the_wrong_one(cli, location, words):
    assert location in cli(*words.split()).err


def test_importing_another_format_suggests_the_right_command(cli):
    code, _, err = cli("import", "-", stdin="BEGIN:VCARD\n" * 50)
    assert code == 1 and len(err.splitlines()) <= 3 and "`perdure index`" in err


def test_the_first_download_shows_on_a_terminal(cli, tmp_path):
    cli("remember", "bee")
    with Hub(tiny_model()) as hub:
        variables = hub.environment | {"PERDURE_MODEL": "acme/tiny", "PERDURE_MODEL_CACHE": str(tmp_path)}
        assert "fetching acme/tiny" in cli.terminal("search", "bee", **variables)


TYPED = {
    "sear": "search",
    "search x --expl": "search x --explain",
    "search x --mode key": "search x --mode keyword",
    "list --kind sess": "list --kind session",
    "daemon unin": "daemon uninstall",
    "setup cod": "setup codex",
    "share conv": "share conversations",
    "remember x --type dec": "remember x --type decision",
    "get exp": "get exported.jsonl",
    "import exp": "import exported.jsonl",
}
START = {
    "bash": ("--norc", "source ./_perdure"),
    "zsh": ("-f", "fpath+=$PWD; autoload -U compinit; compinit -u -D"),
}


@pytest.fixture
def script(cli, shell, tmp_path, monkeypatch):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exported.jsonl").touch()
    (tmp_path / "_perdure").write_text(cli("completion", shell).out)


@pytest.mark.parametrize("shell", START)
def test_the_tab_key_completes_commands_options_choices_and_files(shell, script, tmp_path):
    flag, prepare = START[shell]
    lines = [prepare, 'perdure() { echo "$*" >> ran; }', *(f"perdure {one}\t" for one in TYPED)]
    keyboard, device = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([shell, flag, "-i"], **streams, env=environment, start_new_session=True):
        os.close(device)
        with open(keyboard, "r+b", buffering=0) as terminal, suppress(OSError):  # Linux ends with an error.
            terminal.write("\n".join([*lines, "exit\n"]).encode())
            while terminal.read(65536):
                pass
    assert (tmp_path / "ran").read_text().splitlines() == list(TYPED.values())


@pytest.mark.parametrize("shell", ["fish"])
def test_fish_completes_them_too(shell, script):
    program = "\n".join(
        ["function perdure; end", "source ./_perdure", *(f"complete -C 'perdure {one}'" for one in TYPED)]
    )
    offered = subprocess.run([shell, "--no-config", "-c", program], capture_output=True, text=True)
    words = [line.partition("\t")[0] for line in offered.stdout.splitlines()]
    assert (words, offered.stderr) == ([one.split()[-1] for one in TYPED.values()], "")


@pytest.mark.parametrize(
    "words", [["status"], ["backup"], ["restore"], ["index"], ["migrate", "--share"], []]
)
def test_a_url_in_the_wrong_place_is_refused_without_showing_its_password(cli, words):
    code, _, said = cli(*words, "postgresql://ana:s3cret@127.0.0.1:1/team")
    assert code == 2 and "--store" in said and "s3cret" not in said


def test_getting_a_file_that_was_never_indexed_says_how_to_add_it(cli, notes):
    (notes / "plan.md").write_text("A plan.")
    assert "`perdure index` adds it" in cli("get", notes / "plan.md").err
