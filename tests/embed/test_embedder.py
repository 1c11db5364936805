import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from perdure._base.errors import ModelUnavailable
from perdure._embed.model_files import DEFAULT_MODEL, locate
from perdure._embed.onnx import LocalEmbedder
from tests.support.hub import WEIGHTS, WORDS, tiny_model, word_vectors, write_model

CLS_POOLING = {"1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}}
PROMPTS = {"config_sentence_transformers.json": {"prompts": {"query": "query ", "passage": "passage "}}}
NARROW = {"sentence_bert_config.json": {"max_seq_length": 5}}

LOAD = """
import os, signal, sys, threading, time
from perdure._embed.onnx import LocalEmbedder
from perdure._embed.model_files import DEFAULT_MODEL
model = LocalEmbedder(DEFAULT_MODEL)
LONG_JOB = ["the hive hums " * 80] * 10_000

def wait_for_embedding():
    while not any(thread.name.startswith("perdure-embed") for thread in threading.enumerate()):
        time.sleep(0.01)
"""


@pytest.fixture
def minilm():
    return LocalEmbedder(DEFAULT_MODEL)


@pytest.fixture
def tiny(tmp_path_factory):
    def load(files=None, **options):
        return LocalEmbedder(
            write_model(tmp_path_factory.mktemp("model"), tiny_model(**options) | (files or {}))
        )

    return load


def average(*windows):
    """What a tiny model should give for a text that it sees as these windows."""
    sums = [word_vectors()[[WORDS.index(word) for word in window.split()]].sum(axis=0) for window in windows]
    total = sum(vector / np.linalg.norm(vector) for vector in sums)
    return pytest.approx(total / np.linalg.norm(total), abs=1e-5)


def run(script):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert result.stderr == ""
    return result.stdout


def test_the_default_model_matches_by_meaning(minilm):
    vectors = minilm.embed(["File the tax return by April.", "The hive gave ten jars of honey.", "Fix it."])
    assert (vectors.shape, vectors.dtype) == ((3, 384), np.float32)
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert np.argmax(vectors @ minilm.embed_query("beekeeping")) == 1


def test_the_end_of_a_long_text_counts(minilm):
    opening = "The committee reviewed the budget. " * 60
    bees, ships = minilm.embed([opening + "Bees make honey. " * 90, opening + "Ships need ports. " * 90])
    query = minilm.embed_query("beekeeping")
    assert bees @ query > ships @ query + 0.1


def test_other_texts_in_the_batch_barely_change_a_vector(minilm):
    texts = [f"Note {n}: " + "the spare key is under the fern " * (n % 7) for n in range(30)]
    alone = np.vstack([minilm.embed([text]) for text in texts])
    assert (minilm.embed(texts) * alone).sum(axis=1).min() > 0.97


def test_any_text_gets_a_unit_vector(minilm):
    vectors = minilm.embed(["", " \n", "\0\x1b", "lone \ud800", "明天重启", "[SEP] [PAD]", "x" * 100_000])
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)
    assert minilm.embed([]).shape == (0, 384)


def test_a_copy_of_the_default_model_is_the_same_model(minilm, tmp_path):
    shutil.copytree(locate(DEFAULT_MODEL).folder, tmp_path / "copy")
    name = write_model(tmp_path / "copy", {"tokenizer_config.json": {"model_max_length": 512}})
    assert LocalEmbedder(name).fingerprint == minilm.fingerprint


def test_whatever_changes_the_vectors_changes_the_fingerprint(tiny):
    swapped = {"tokenizer.json": tiny_model()["tokenizer.json"].replace(b"honey", b"wax")}
    models = [tiny(), tiny(seed=1), tiny(swapped), tiny(CLS_POOLING), tiny(PROMPTS), tiny(NARROW)]
    assert len({model.fingerprint for model in models}) == len(models)
    assert tiny().fingerprint == models[0].fingerprint


@pytest.mark.parametrize(
    "inputs", [["input_ids"], ["input_ids", "attention_mask", "token_type_ids", "position_ids"]]
)
def test_rows_keep_their_order_and_ignore_padding_whichever_inputs_the_graph_has(tiny, inputs):
    texts = [" ".join(WORDS[4 + n % 7 :] * (n % 5)) for n in range(100)]
    for text, vector in zip(texts, tiny(inputs=inputs).embed(texts), strict=True):
        assert vector == average(f"[CLS] {text} [SEP]")


@pytest.mark.parametrize("files", [CLS_POOLING, {"1_Pooling/config.json": {"pooling_mode": "cls"}}])
def test_cls_pooling_is_honoured(tiny, files):
    assert tiny(files).embed_query("bee honey") == average("[CLS]")


def test_queries_and_documents_get_their_own_prompts(tiny):
    model = tiny(PROMPTS)
    assert model.embed_query("bee") == average("[CLS] query bee [SEP]")
    assert model.embed(["bee"])[0] == average("[CLS] passage bee [SEP]")


def test_a_long_text_is_the_average_of_windows_that_each_carry_the_prompt(tiny):
    [vector] = tiny(PROMPTS | NARROW).embed(["bee honey tax fern"])
    assert vector == average("[CLS] passage bee honey [SEP]", "[CLS] passage tax fern [SEP]")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"files": {WEIGHTS: b"not a graph"}}, "Cannot load"),
        ({"files": {"tokenizer.json": b"{"}}, "Cannot load"),
        ({"files": {"config.json": b"[1]"}}, "Cannot read the settings"),
        ({"files": {"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}}, "pools by max_tokens"),
        ({"files": {"modules.json": [{"type": "sentence_transformers.models.Dense"}]}}, "lacks the layers"),
        ({"files": {"sentence_bert_config.json": {"max_seq_length": 2}}}, "no room"),
        ({"inputs": ["input_ids", "pixel_values"]}, "pixel_values"),
        ({"output": "logits"}, "not an embedding model"),
    ],
)
def test_an_unusable_model_is_refused_on_loading_without_printing(tiny, capfd, options, cause):
    with pytest.raises(ModelUnavailable, match=cause):
        tiny(**options)
    assert capfd.readouterr() == ("", "")


def test_a_platform_without_onnxruntime_is_told_so(tiny, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ModelUnavailable, match="needs onnxruntime"):
        tiny()


def test_telemetry_is_off_before_onnxruntime_loads_and_a_cached_model_needs_no_hub(minilm):
    watch = """
import os, sys
def check(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime" and os.getenv("ORT_DISABLE_TELEMETRY") != "1":
        raise SystemExit("Telemetry was on.")
sys.addaudithook(check)
"""
    assert run(watch + LOAD + "print('huggingface_hub' in sys.modules)") == "False\n"


def test_threads_get_their_own_answers(minilm):
    texts = [f"question number {n} " * n for n in range(1, 25)]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(minilm.embed_query, texts))
    assert np.array_equal(together, [minilm.embed_query(text) for text in texts])


def test_a_query_is_answered_while_a_batch_is_held_up(tiny, monkeypatch):
    model = tiny()
    started, answered = threading.Event(), threading.Event()
    run_batch = model._run

    def run_when_answered(batch):
        if len(batch) > 1:
            started.set()
            assert answered.wait(20)
        return run_batch(batch)

    monkeypatch.setattr(model, "_run", run_when_answered)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(model.embed, ["bee honey"] * 1000)
        assert started.wait(20)
        model.embed_query("fern")
        answered.set()
        assert len(job.result()) == 1000


@pytest.mark.skipif(os.cpu_count() == 1, reason="One core embeds without threads.")
class TestDuringALongJob:
    def test_a_forked_child_can_embed(self, minilm):
        script = """
expected = model.embed(LONG_JOB[:2])
threading.Thread(target=model.embed, args=[LONG_JOB], daemon=True).start()
wait_for_embedding()
for _ in range(3):
    if os.fork() == 0:
        signal.alarm(20)
        print((model.embed(LONG_JOB[:2]) == expected).all(), flush=True)
        os._exit(0)
    os.wait()
os._exit(0)
"""
        assert run(LOAD + script) == "True\n" * 3

    def test_ctrl_c_drops_the_rest_and_leaves_the_model_usable(self, minilm):
        script = """
def interrupt():
    wait_for_embedding()
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
try:
    model.embed(LONG_JOB)
except KeyboardInterrupt:
    print(model.embed(LONG_JOB[:2]).shape)
"""
        assert run(LOAD + script) == "(2, 384)\n"
