"""The daemon under a small limit on inotify watches, set in a user namespace of its own."""

import shutil
import subprocess
import sys

import pytest

from tests.support.cli import COMMAND
from tests.support.daemon import eventually

LIMITED = ["unshare", "-Ur", "sh", "-c", 'echo 30 > /proc/sys/user/max_inotify_watches && exec "$@"', "sh"]


@pytest.fixture
def start_limited(daemon):
    if sys.platform != "linux" or subprocess.run([*LIMITED, "true"], capture_output=True).returncode:
        pytest.skip("It needs Linux with user namespaces.")
    return lambda: subprocess.run([*LIMITED, *COMMAND, "daemon", "start"], check=True, capture_output=True)


def make_folders(parent):
    for number in range(60):
        (parent / str(number)).mkdir(parents=True)


def edit_repeatedly(store, note):
    """The watch's initial scan may find the first edit. Only events reveal the later ones."""
    for text in ("one", "two", "three"):
        note.write_text(text)
        eventually(lambda text=text: text in [record.text for record in store.records()])


def test_ignored_folders_use_no_watches_and_new_folders_are_watched(start_limited, store, notes):
    for name in ("node_modules", "generated", "tools"):
        make_folders(notes / name)
    (notes / ".gitignore").write_text("generated/\n")
    (notes / "tools" / "pyvenv.cfg").touch()
    store.index(notes, embed=False)
    start_limited()
    for _ in range(2):  # A folder that is made again needs a new watch.
        (notes / "src" / "deep").mkdir(parents=True)
        edit_repeatedly(store, notes / "src" / "deep" / "a.md")
        shutil.rmtree(notes / "src")
    assert store.status().problems == []


def test_used_up_watches_are_reported_and_the_top_folders_are_still_watched(start_limited, store, notes):
    make_folders(notes / "many")
    store.index(notes, embed=False)
    start_limited()
    eventually(lambda: "fs.inotify.max_user_watches" in str(store.status().problems))
    edit_repeatedly(store, notes / "a.md")
    assert "of 62 folders" in str(store.status().problems)
    shutil.rmtree(notes / "many")
    eventually(lambda: store.status().problems == [])
