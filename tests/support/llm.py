"""LLM servers on loopback: a scripted one for failures, and llama.cpp with a small real model."""

import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DONE = "data: [DONE]\n\n"


def chunk(text):
    return f"data: {json.dumps({'choices': [{'delta': {'content': text}}]}, ensure_ascii=False)}\n\n"


def says(*pieces):
    return 200, {}, [*map(chunk, pieces), DONE]


@contextmanager
def scripted():
    """Each of `replies` is a status, headers and parts. A part is text to send or an Event to wait for."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.requests.append({"path": self.path, "key": self.headers["Authorization"], **body})
            status, headers, parts = server.replies.pop(0)
            self.send_response(status)
            for name, value in ({"Content-Type": "text/event-stream"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            for part in parts:
                if isinstance(part, str):
                    self.wfile.write(part.encode())
                elif not part.wait(60):
                    return

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.replies = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def llama_server(program, cache, *options):
    """Yield the URL of a llama-server with the model loaded."""
    model = Path(cache) / "smollm2-135m-instruct.gguf"
    if not model.exists():
        _convert(model, cache)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = f"--host 127.0.0.1 --port {port} --ctx-size 4096 --n-predict 60 --temp 0 --threads 1"
    command = [program, "--model", model, *settings.split(), *options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not _is_ready(port):
                assert process.poll() is None, f"{command} ended with {process.returncode}"
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def _is_ready(port):
    try:
        return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False


def _convert(target, cache):
    """The model is published as safetensors, and llama.cpp reads GGUF."""
    import gguf
    import numpy as np
    from huggingface_hub import hf_hub_download

    def fetch(name):
        return Path(hf_hub_download(MODEL, name, cache_dir=cache))

    config, tokenizer, chat = (
        json.loads(fetch(f"{name}.json").read_text()) for name in ("config", "tokenizer", "tokenizer_config")
    )
    partial = target.with_suffix(".part")
    writer = gguf.GGUFWriter(partial, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    tokens = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if one in special else gguf.TokenType.NORMAL for one in tokens]
    )
    writer.add_token_merges(
        [one if isinstance(one, str) else " ".join(one) for one in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(chat["chat_template"])

    data = np.memmap(fetch("model.safetensors"), np.uint8, "r")
    start = 8 + int(data[:8].view("<u8")[0])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, about in json.loads(bytes(data[8:start])).items():
        if name == "__metadata__":
            continue
        assert about["dtype"] == "BF16"  # The upper half of a float32.
        halves = data[start:][slice(*about["data_offsets"])].view("<u2")
        weights = (np.array(halves, np.uint32) << 16).view(np.float32).reshape(about["shape"])
        if "q_proj" in name or "k_proj" in name:  # llama.cpp pairs a head's rotary dimensions differently.
            heads = config["num_attention_heads" if "q_proj" in name else "num_key_value_heads"]
            weights = weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, (".weight",)), gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(target)
