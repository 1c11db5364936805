"""What is sent to an embedding server or an LLM server, and what happens when one refuses."""

import json
import os
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from random import Random
from string import ascii_letters

import pytest

import perdure
from perdure import Record
from tests.support.daemon import daemon, eventually  # noqa: F401
from tests.support.life import index
from tests.support.llm import says, scripted


class Embeddings(BaseHTTPRequestHandler):
    """`server.get_status` gets the texts and the key, and returns an HTTP status."""

    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        self.server.batches.append(texts)
        status = self.server.get_status(texts, self.headers["Authorization"])
        rows = [{"embedding": [None if "void" in text else 3 * ("dog" in text), 1]} for text in texts]
        self.send_response(status)
        self.send_header("Retry-After", "0")
        self.end_headers()
        self.wfile.write(json.dumps({"data": rows} if status == 200 else {"error": "no"}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(location, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Embeddings) as running:
        running.batches, running.get_status = [], lambda texts, key: 200
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("PERDURE_MODEL", f"nomic@http://127.0.0.1:{running.server_port}")
        yield running
        running.shutdown()


def fill(store, count=200):
    store.put(Record(f"n{number}", f"note {number}") for number in range(count))


def refuse_poison(texts, _):
    return 500 if any("poison" in text for text in texts) else 200


@pytest.mark.parametrize("text", ["poison", "void"])
@pytest.mark.parametrize("location", ["sqlite", "postgres"], indirect=True)
def test_a_refused_passage_is_reported_and_blocks_no_other(server, store, location, text):
    server.get_status = refuse_poison
    fill(store)
    store.put([Record("bad", text), Record("pet", "dog")])
    assert store.embed() == 201
    status = store.status()
    assert status.pending == 1 and "refused 1 passage" in status.problems[0] and "bad" in status.problems[0]

    server.batches.clear()
    with perdure.open(location) as other:
        assert other.search("dog")[0].cosine == pytest.approx(1)
    assert text not in str(server.batches)

    store.forget("bad")
    assert store.status().problems == []


def test_index_reports_refused_passages_and_tries_them_again(server, store, notes):
    server.get_status = refuse_poison
    index(store, notes, {f"{number}.md": f"poison {number}" for number in range(130)})
    with pytest.warns(perdure.Notice, match="refused 130 passages"):
        assert store.index().pending == 130
    server.get_status = lambda texts, key: 200
    assert store.index().pending == 0 and store.status().problems == []


def test_a_server_that_fails_for_every_text_blames_no_passage(server, store):
    fill(store, 1)
    store.embed()
    fill(store)
    server.get_status, server.batches = lambda texts, key: 500, []
    with pytest.raises(perdure.ModelUnavailable, match="HTTP 500"):
        store.embed()
    assert store.status().problems == [] and len(server.batches) < 10


@pytest.mark.parametrize("status", [400, 413, 422])
def test_batches_shrink_to_the_limit_of_the_server(server, store, status):
    server.get_status = lambda texts, key: status if len(texts) > 10 else 200
    fill(store)
    assert store.embed() == 200 and store.status().problems == [] and len(server.batches) < 40


def test_a_rate_limit_is_waited_out(server, store):
    server.get_status = lambda texts, key: 429 if len(server.batches) % 2 else 200
    fill(store)
    assert store.embed() == 200


def test_a_rate_limit_that_never_ends_is_reported(server, store):
    server.get_status = lambda texts, key: 429
    fill(store)
    with pytest.raises(perdure.ModelUnavailable, match=r"HTTP 429.*later"):
        store.embed()


def test_a_daemon_takes_the_key_from_its_file_and_goes_past_a_refusal(server, store, location, daemon):  # noqa: F811
    server.get_status = lambda texts, key: refuse_poison(texts, key) if key == "Bearer sesame" else 401
    fill(store)
    store.put([Record("bad", "poison")])
    daemon.start()
    eventually(lambda: os.path.join(location, "model.key") in str(store.status().problems))
    Path(location, "model.key").write_text("sesame\n")
    eventually(lambda: store.status().pending == 1 and len(store.status().problems) == 1)
    store.backup()
    daemon.kill()
    # In another process, because closing the database's file here would drop this process's locks.
    found = os.popen(f"grep -rl sesame {location}").read().split()
    assert found == [os.path.join(location, "model.key")]


def test_a_key_in_the_url_is_refused_because_the_name_is_stored(server, location, monkeypatch):
    monkeypatch.setenv("PERDURE_MODEL", os.environ["PERDURE_MODEL"] + "/v1?key=sesame")
    with perdure.open(location) as store, pytest.raises(perdure.ModelUnavailable, match=r"model\.key"):
        fill(store, 1)
        store.embed()
    assert not server.batches


class Socks(socketserver.StreamRequestHandler):
    """A SOCKS5 proxy that connects nowhere. It answers as the embedding server itself."""

    def handle(self):
        self.rfile.read(self.rfile.read(2)[1])
        self.wfile.write(self.server.greeting)
        if header := self.rfile.read(5):
            self.rfile.read(header[4] + 2)
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            Embeddings(self.request, self.client_address, self.server)


@pytest.mark.parametrize(
    ("scheme", "greeting", "works"),
    [("socks5", b"\5\0", True), ("socks5", b"HTTP", False), ("socks4", b"", False)],
)
def test_a_socks_proxy_is_used_or_named_as_the_cause(location, monkeypatch, scheme, greeting, works):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        proxy.batches, proxy.get_status, proxy.greeting = [], lambda texts, key: 200, greeting
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("PERDURE_MODEL", "nomic@http://models.invalid/v1")
        perdure.open(location).close()
        Path(location, "config.toml").write_text("" if works else 'llm_url = "http://models.invalid/v1"')
        with perdure.open(location) as store:
            store.put([Record("pet", "The dog barks.")])
            notices = store.ask("Which dog barks?").notices
        proxy.shutdown()
    assert ["ALL_PROXY" in notice for notice in notices] == ([] if works else [True, True])


def secret(seed, length):
    return "".join(Random(seed).choices(ascii_letters, k=length))


KEY_LINES = [secret(number, 64) for number in range(50)]
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *KEY_LINES, "-----END PRIVATE KEY-----"])
TOKEN = secret("token", 36)
FILES = {
    "pem.md": f"The dog server has this key.\n\n{PEM}\n",
    "yaml.md": "The dog database\npassword: swordfish\nis on the dog kennel host\n",
    "token.md": f"{'The dog barks and ' * 27}ghp_{TOKEN} is its token.\n",
}


def leaks(sent):
    return [one for one in ("swordfish", TOKEN[:8], *(line[:12] for line in KEY_LINES)) if one in str(sent)]


def test_no_secret_reaches_a_server_even_if_it_is_split_or_its_lines_are_joined(
    server, store, notes, location
):
    index(store, notes, FILES)
    store.embed()
    assert "swordfish" in store.ask("the dog password of the kennel host", conversation="c").answer
    assert "kennel" in store.get("ask:c").text and not leaks(store.get("ask:c").text)
    with scripted() as llm:
        Path(location, "config.toml").write_text(f'llm_url = "{llm.url}"')
        Path(location, "llm.key").write_text("open")
        questions = ["and its host?", KEY_LINES[30], "dog\npassword: swordfish\nsince 2020", "dog barks"]
        llm.replies += [says("Fine.")] * len(questions)
        with perdure.open(location) as asking:
            for question in questions:
                asking.ask(question, conversation="c" if question == questions[0] else None)
    prompts = str(llm.requests).replace(f"Question: {KEY_LINES[30]}", "")
    assert "kennel" in prompts and not leaks(prompts) and llm.requests[0]["key"] == "Bearer open"
    passages = [batch for batch in server.batches if batch != [KEY_LINES[30]]]
    assert "kennel" in str(passages) and not leaks(passages)


def test_ask_quotes_by_words_when_the_server_refuses_a_sentence(server, store):
    store.put([Record("pet", "The dog barks. It is poison.")])
    store.embed()
    server.get_status = refuse_poison
    answer = store.ask("Which dog barks?")
    assert "The dog barks." in answer.answer and "by their words" in answer.notices[0]
