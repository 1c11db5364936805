import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import perdure
from perdure._base.location import store_folder
from tests.support.cli import Cli
from tests.support.hub import tiny_model, write_model
from tests.support.postgres import ON_BOTH, Postgres, programs

MODELS = Path(__file__).parent.parent / ".cache" / "models"

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["ANONYMIZED_TELEMETRY"] = "False"


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Give each test, and the processes it starts, an empty home and one shared folder of models."""
    folder = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("PERDURE_", "XDG_")) or name in ("HF_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PERDURE_MODEL_CACHE", str(MODELS))
    return folder


@pytest.fixture(scope="session")
def tiny_model_folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("tiny-model"), tiny_model())


@pytest.fixture
def location(request, home, tiny_model_folder, tmp_path_factory, monkeypatch):
    """Where the test's store is, not yet created. It is the default store here and in every child process.

    Its model is tiny and instant, and knows only hub.WORDS, unless the test is marked `real_model`.
    """
    if not request.node.get_closest_marker("real_model"):
        monkeypatch.setenv("PERDURE_MODEL", tiny_model_folder)
    if getattr(request, "param", None) == "postgres" or request.node.get_closest_marker("postgres"):
        folder = str(store_folder(request.getfixturevalue("url")))
        with perdure.open(folder) as team:
            team.share("conversations", "events", "people")
    else:
        folder = str(tmp_path_factory.mktemp("store") / "store")
    monkeypatch.setenv("PERDURE_STORE", folder)
    return folder


@pytest.fixture(scope="session")
def postgres():
    """A PostgreSQL server with pgvector, started for this test run."""
    pytest.importorskip("psycopg")
    if not programs():
        pytest.skip("PostgreSQL with pgvector is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture
def url(postgres):
    """The URL of a new database for this test, which holds an empty store."""
    with postgres.database() as made:
        yield made


@pytest.fixture
def store(location):
    with perdure.open(location) as opened:
        yield opened


@pytest.fixture
def cli(location):
    """The `perdure` command, on the same store as `store`."""
    return Cli()


@pytest.fixture
def spawn():
    """Start a Python program from its text, with pipes for stdin and stdout. None outlives the test."""
    children = []

    def start(program, *arguments):
        command = [sys.executable, "-u", "-c", textwrap.dedent(program), *map(str, arguments)]
        children.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


@pytest.fixture
def at_startup(tmp_path, monkeypatch):
    """Have every Python process that is started from now on run some code first."""

    def install(code):
        folder = tmp_path / "site"
        folder.mkdir(exist_ok=True)
        (folder / "sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(folder))

    return install


@pytest.fixture
def patient_hooks(at_startup):
    """Give hooks long deadlines, so that a test of their answer does not depend on the machine's speed."""
    at_startup(
        "import sys\nif 'hook' in sys.orig_argv:\n"
        "    from perdure._agents import hook\n"
        "    hook._CAPTURE_SECONDS = hook._BUSY_SECONDS = hook._PATIENT_SECONDS = 30\n"
    )


@pytest.fixture
def notes(tmp_path):
    """An empty folder to index."""
    folder = tmp_path.resolve() / "notes"
    folder.mkdir()
    return folder


def pytest_configure(config):
    config.addinivalue_line("markers", "real_model: the store uses the default model, fetched once")
    config.addinivalue_line("markers", "postgres: the store is a team's, in PostgreSQL")


def pytest_generate_tests(metafunc):
    module, test = metafunc.definition.path.stem, metafunc.definition.originalname
    name = f"{metafunc.definition.path.parent.name}/{module}"
    is_for_both = name in ON_BOTH and test not in ON_BOTH[name]
    if (
        is_for_both
        and "location" in metafunc.fixturenames
        and not metafunc.definition.get_closest_marker("postgres")
    ):
        metafunc.parametrize("location", ["sqlite", "postgres"], indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI everything a test needs is installed, so a skip there is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"Skipped under CI=true: {report.longrepr}"
    return report
