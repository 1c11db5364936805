import json
import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import perdure
from perdure import Record
from perdure._server.service import Service
from tests.conftest import MODELS
from tests.support.hub import tiny_model, write_model
from tests.support.llm import llama_server


def configure(location, model):
    Path(location, "config.toml").write_text(f'model = "{model}"')


@pytest.fixture
def changed(location, tmp_path, monkeypatch):
    """A store that model1 embedded and whose config.toml now names model2, and a user of model1."""
    first, second = (write_model(tmp_path / f"model{seed}", tiny_model(seed)) for seed in (1, 2))
    monkeypatch.delenv("PERDURE_MODEL")
    perdure.open(location).close()
    configure(location, first)
    with perdure.open(location) as old:
        old.put([Record("bee", "bee"), *(Record(str(n), f"tax {n}") for n in range(1200))])
        old.embed()
        configure(location, second)
        with perdure.open(location) as new:
            yield old, new


def test_index_changes_to_the_model_in_the_settings_and_a_search_alone_does_not(changed):
    old, new = changed
    with pytest.warns(perdure.Notice, match="keyword only.*model1.*model2"):
        assert new.search("bee")[0].cosine is None
    assert old.search("bee")[0].cosine == pytest.approx(1)
    assert new.index().pending == 0
    assert new.search("bee")[0].cosine == pytest.approx(1)
    assert new.status().problems == []


def test_search_works_during_the_change_and_the_old_model_cannot_undo_it(changed):
    old, new = changed
    new.embeddings.follow_settings()
    with pytest.warns(perdure.Notice, match="changing from .*model1 to .*model2"):
        assert new.search("bee")[0].cosine == pytest.approx(1)
    assert "changing" in new.status().problems[0]
    with pytest.raises(perdure.ModelUnavailable, match=r"model2.*model1"):
        old.embed()


def test_a_server_makes_the_change_in_the_background(changed, location):
    _, new = changed
    service = Service(location)
    service.embedding.wake()
    deadline = time.monotonic() + 60
    while new.status().problems and time.monotonic() < deadline:
        time.sleep(0.05)
    service.close(10)
    assert (new.status().problems, new.status().pending) == ([], 0)


class Embeddings(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], request))
        vectors = [[3 * ("dog" in text or "puppy" in text), 1] for text in request["input"]]
        rows = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        status, body = self.server.fault or (200, json.dumps({"data": rows[::-1]}))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(location, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Embeddings) as running:
        running.seen, running.fault = [], None
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("PERDURE_MODEL", f"nomic:latest@http://127.0.0.1:{running.server_port}")
        monkeypatch.setenv("PERDURE_MODEL_KEY", "sesame")
        yield running
        running.shutdown()


def test_a_server_supplies_the_vectors(server, store):
    store.put([Record("pet", "our puppy"), Record("tax", "the tax")])
    assert [(hit.id, round(hit.cosine, 2)) for hit in store.search("dog")] == [("pet", 1), ("tax", 0.32)]
    assert server.seen[1] == ("/v1/embeddings", "Bearer sesame", {"model": "nomic:latest", "input": ["dog"]})
    assert store.status().problems == []


@pytest.mark.parametrize(
    "fault",
    [
        (500, ""),
        (200, "<html>"),
        (200, '{"data": []}'),
        (200, '{"data": [{"embedding": [1, 2, 3]}]}'),
        (200, '{"data": [{"embedding": [1, NaN]}]}'),
    ],
)
def test_a_failing_server_falls_back_to_keywords(server, store, fault):
    store.put([Record("pet", "our puppy")])
    store.embed()
    server.fault = fault
    with pytest.warns(perdure.Notice, match="keyword only.*nomic"):
        assert [hit.id for hit in store.search("puppy")] == ["pet"]


def test_a_servers_error_message_is_passed_on_without_the_key(server, store):
    store.put([Record("pet", "our puppy")])
    server.fault = 400, json.dumps({"error": {"message": "sesame is too long a key"}})
    with pytest.raises(perdure.ModelUnavailable, match=r"HTTP 400 \(… is too long a key\)"):
        store.embed()


def test_a_real_server_embeds_a_text_that_is_beyond_its_window(location, monkeypatch):
    if not (program := shutil.which("llama-server")):
        pytest.skip("llama.cpp's llama-server is not on the PATH")
    texts = {"pet": "our puppy", "long": "7 " * 40, "tax": "the tax"}
    options = "--embeddings --pooling mean --batch-size 32 --ubatch-size 32"
    with llama_server(program, MODELS, *options.split()) as url:
        monkeypatch.setenv("PERDURE_MODEL", f"smollm2@{url}")
        with perdure.open(location) as store:
            store.put(Record(id, text) for id, text in texts.items())
            assert store.embed() == 3
            for id, text in texts.items():
                [hit] = store.search(text, 1, mode="semantic")
                assert (hit.id, hit.cosine) == (id, pytest.approx(1, abs=0.01))
