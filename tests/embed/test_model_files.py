import os
import subprocess
import sys
import time

import pytest

from perdure._base.errors import ModelUnavailable
from perdure._embed.model_files import DEFAULT_MODEL, cache_folder, is_local, locate
from tests.support.hub import WEIGHTS, Hub, tiny_model, write_model

NAME = "acme/tiny"
FILES = tiny_model(width=8192)  # Large enough to reach the disk in several writes.

FETCH = """
import sys
from perdure._base.errors import ModelUnavailable
from perdure._embed.model_files import locate
try:
    locate(sys.argv[1])
except ModelUnavailable as error:
    sys.exit(str(error))
"""


@pytest.fixture(autouse=True)
def cache(home, tmp_path, monkeypatch):
    monkeypatch.setenv("PERDURE_MODEL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def hub(monkeypatch):
    with Hub(FILES) as hub:
        for name, value in hub.environment.items():
            monkeypatch.setenv(name, value)
        yield hub


def start(name=NAME, script=FETCH, **variables):
    command = [sys.executable, "-c", script, name]
    return subprocess.Popen(
        command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def fetch(*arguments, **variables):
    """All that a process prints as it fetches a model: nothing, or the error."""
    return start(*arguments, **variables).communicate(timeout=60)[0]


def weights(name=NAME):
    files = locate(name, download=False)
    return files.folder / files.weights


def downloads(hub):
    return sum(path.startswith("/storage/") for path in hub.requests)


def wait_for_download(hub):
    deadline = time.monotonic() + 60
    while not downloads(hub):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_model_is_fetched_silently_then_found_without_the_hub_or_heavy_libraries(hub):
    assert not is_local(NAME)
    assert fetch() == ""
    assert weights().read_bytes() == FILES[WEIGHTS]

    hub.requests.clear()
    assert fetch(NAME, FETCH + "print({'huggingface_hub', 'numpy'} & sys.modules.keys())") == "set()\n"
    assert hub.requests == []


def test_the_default_cache_ignores_xdg(home, monkeypatch):
    monkeypatch.delenv("PERDURE_MODEL_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "elsewhere"))
    assert cache_folder() == home / ".cache" / "perdure" / "models"


def test_an_interrupted_download_is_never_loaded_and_needs_no_cleaning(hub):
    hub.fault = "cut"
    assert fetch().startswith("Cannot download the model acme/tiny")
    assert not is_local(NAME)

    hub.close()
    assert fetch().startswith("Cannot download the model acme/tiny")
    assert not is_local(NAME)

    with Hub(FILES) as healthy:
        assert fetch(**healthy.environment) == ""
    assert weights().read_bytes() == FILES[WEIGHTS]


def test_a_process_killed_while_downloading_blocks_nobody(hub):
    hub.fault = "stall"
    with start() as process:
        wait_for_download(hub)
        process.kill()
    assert not is_local(NAME)
    hub.fault = None
    assert fetch() == ""
    assert weights().read_bytes() == FILES[WEIGHTS]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("corrupt", "does not match its checksum"),
        ("stall", "no answer for 1 s"),
        (404, "Check its name"),
        (503, "HTTP 503"),
    ],
)
def test_a_faulty_hub_gives_a_one_line_error_and_no_retries(hub, fault, cause):
    hub.fault = fault
    [line] = fetch(HF_HUB_DOWNLOAD_TIMEOUT="1").splitlines()
    assert cause in line
    assert len(hub.requests) == len(set(hub.requests))
    assert not is_local(NAME)


def test_a_mirror_must_give_checksums_if_only_when_asked(hub):
    hub.checksums_on = set()
    assert "gives no checksum" in fetch()
    hub.checksums_on = {"HEAD"}
    assert fetch() == ""
    assert weights().read_bytes() == FILES[WEIGHTS]


def test_the_default_model_is_held_to_its_pinned_checksums_whatever_the_hub_says(hub):
    assert "does not match its checksum" in fetch(DEFAULT_MODEL, HF_TOKEN="made-up")
    assert "/resolve/751bff37182d3f1213fa05d7196b954e230abad9/" in hub.requests[0]
    assert hub.authorizations == [None]


def test_another_model_is_asked_for_with_the_users_token(hub):
    assert fetch(HF_TOKEN="made-up") == ""
    assert hub.authorizations[0] == "Bearer made-up"


def test_offline_mode_sends_nothing(hub):
    assert "HF_HUB_OFFLINE is set" in fetch(HF_HUB_OFFLINE="1")
    assert hub.requests == []


def test_with_download_off_nothing_is_fetched_or_written(hub, cache):
    with pytest.raises(ModelUnavailable, match="not downloaded yet"):
        locate(NAME, download=False)
    assert hub.requests == []
    assert not cache.exists()


def test_damaged_weights_are_fetched_again_from_the_same_commit(hub):
    assert fetch() == ""
    weights().write_bytes(FILES[WEIGHTS][::-1])
    assert not is_local(NAME)

    hub.publish(tiny_model(seed=1))
    assert fetch() == ""
    assert weights().read_bytes() == FILES[WEIGHTS]


def test_a_damaged_manifest_is_written_again(hub):
    assert fetch() == ""
    manifest = locate(NAME).folder / ".manifest.json"
    for damage in (b"", b"\xff\0", b"7", b'["x", {}]', b'["x", 3]'):
        manifest.write_bytes(damage)
        assert not is_local(NAME)
    assert fetch() == ""
    assert is_local(NAME)


def test_a_revision_is_kept_apart_from_the_newest(hub):
    old = f"{NAME}@{hub.head}"
    hub.publish(tiny_model(seed=1))
    assert fetch(old) == fetch() == ""
    assert weights(old).read_bytes() == FILES[WEIGHTS] != weights().read_bytes()


def test_processes_that_start_together_share_one_download_however_slow(hub):
    hub.fault = "slow"  # It takes longer than they would wait for one that had stopped.
    processes = [start(HF_HUB_DOWNLOAD_TIMEOUT="1") for _ in range(4)]
    assert [process.communicate(timeout=60)[0] for process in processes] == [""] * 4
    assert downloads(hub) == 1
    assert weights().read_bytes() == FILES[WEIGHTS]


def test_nobody_waits_long_behind_a_stalled_download(hub):
    hub.fault = "stall"
    with start(HF_HUB_DOWNLOAD_TIMEOUT="60") as first:
        wait_for_download(hub)
        output = fetch(HF_HUB_DOWNLOAD_TIMEOUT="1")
        first.kill()
    assert output.startswith("Another process is downloading")


def test_a_cache_that_cannot_be_written_gives_a_one_line_error(hub, cache):
    cache.write_text("A file in the way stops even root.")
    [line] = fetch().splitlines()
    assert str(cache) in line
    assert "Set PERDURE_MODEL_CACHE" in line


def test_only_the_int8_graph_and_what_it_needs_are_fetched(hub):
    wanted = {f"{WEIGHTS}_data": b"tensors", "1_Pooling/config.json": b"{}"}
    unwanted = dict.fromkeys(["onnx/model.onnx", "onnx/model.onnx_data", "model.safetensors"], b"large")
    hub.publish(FILES | wanted | unwanted)
    assert fetch() == ""
    assert locate(NAME).checksums.keys() == (FILES | wanted).keys()


@pytest.mark.parametrize("name", ["", "./model", "a/b/c", "a/b@", "a/b@x/../..", "two words", "a" * 5000])
def test_a_malformed_name_is_refused(hub, name):
    with pytest.raises(ModelUnavailable, match="not a model name"):
        locate(name, download=False)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "Cannot read the model folder"),
        ({"tokenizer.json": b""}, "no .onnx file"),
        ({"model.onnx": b""}, "no tokenizer.json"),
    ],
)
def test_an_incomplete_folder_says_what_it_lacks(tmp_path, files, cause):
    name = write_model(tmp_path / "model", files)
    assert not is_local(name)
    with pytest.raises(ModelUnavailable, match=cause):
        locate(name)
