"""A model hub on loopback that can misbehave, and tiny real ONNX models to put on it or in a folder."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import numpy as np

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "query", "passage", "bee", "honey", "tax", "fern", "key"]
WEIGHTS = "onnx/model_quantized.onnx"


class Hub:
    """Serves `files` as every repository. Set `fault` to "cut", "corrupt", "stall", "slow" or an HTTP status.

    huggingface_hub reads its variables on import, so pass `environment` to a new process.
    """

    def __init__(self, files):
        self.commits = {}
        self.publish(files)
        self.fault = None
        self.checksums_on = {"GET", "HEAD"}  # Some mirrors give them only for HEAD.
        self.requests = []
        self.authorizations = []
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self._server.server_port}",
            "HF_HUB_DOWNLOAD_TIMEOUT": "10",
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def publish(self, files):
        """Make a new commit the head of every branch."""
        self.head = f"{len(self.commits) + 1:040x}"
        self.commits[self.head] = files

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, unquote(self.path)
        hub.requests.append(path)
        hub.authorizations.append(self.headers["Authorization"])
        if isinstance(hub.fault, int):
            return self._reply(hub.fault)
        if path.startswith("/api/"):
            revision = path.partition("/revision/")[2]
            commit = revision if revision in hub.commits else hub.head
            siblings = [{"rfilename": name} for name in hub.commits[commit]]
            return self._reply(200, json.dumps({"id": "tiny", "sha": commit, "siblings": siblings}).encode())
        commit, _, name = path.partition("/resolve/")[2].partition("/")
        body = hub.commits.get(commit, hub.commits[hub.head]).get(name)
        if body is None:
            return self._reply(404)
        # As on the real hub, small files carry git's checksum and weights lie behind a redirect.
        if ".onnx" not in name:
            return self._reply(200, body, ETag=hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest())
        if not path.startswith("/storage/"):
            linked = {"X-Linked-Etag": f'"{hashlib.sha256(body).hexdigest()}"'}
            return self._reply(302, Location=f"/storage{path}", **linked)
        return self._send_weights(hub, body)

    do_HEAD = do_GET

    def _send_weights(self, hub, body):
        self._reply(200, length=len(body), ETag="f" * 64)
        if self.command == "HEAD":
            return
        if hub.fault == "slow":
            step = len(body) // 20 + 1
            for start in range(0, len(body), step):
                self.wfile.write(body[start : start + step])
                hub.closing.wait(0.2)
        elif hub.fault in ("cut", "stall"):
            self.wfile.write(body[: len(body) // 2])
            if hub.fault == "stall":
                hub.closing.wait()
        else:
            self.wfile.write(body[::-1] if hub.fault == "corrupt" else body)

    def _reply(self, status, body=b"", length=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length or len(body), **headers}.items():
            if "etag" not in name.lower() or self.command in self.server.hub.checksums_on:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def word_vectors(seed=0, width=8):
    return np.random.default_rng(seed).normal(size=(len(WORDS), width)).astype("<f4")


def tiny_model(seed=0, width=8, inputs=("input_ids", "attention_mask"), output="last_hidden_state"):
    """The files of a model whose state for each of WORDS is its row of `word_vectors`."""
    table = word_vectors(seed, width)
    float32, int64 = 1, 7

    def value(name, kind):
        return _message((1, name), (2, _message((1, _message((1, kind))))))

    graph = _message(
        (1, _message((1, "table"), (1, "input_ids"), (2, output), (4, "Gather"))),
        (2, "tiny"),
        (5, _message((1, len(WORDS)), (1, width), (2, float32), (8, "table"), (9, table.tobytes()))),
        *[(11, value(name, int64)) for name in inputs],
        (12, value(output, float32)),
    )
    special = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": n, "content": word, **special} for n, word in enumerate(WORDS[:4])],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {"type": "WordLevel", "vocab": {w: n for n, w in enumerate(WORDS)}, "unk_token": "[UNK]"},
    }
    return {
        WEIGHTS: _message((1, 8), (7, graph), (8, _message((2, 13)))),  # IR version 8, operator set 13.
        "tokenizer.json": json.dumps(tokenizer).encode(),
    }


def write_model(folder, files):
    """Write `files`, as JSON where they are not bytes, and return the model's name."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return str(folder)


def _message(*fields):
    """A protocol buffer from (field number, value) pairs. The numbers are those of onnx.proto."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(data)) + data
    return encoded


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
