"""A BERT model that is published without ONNX runs as it is."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

from perdure import ModelUnavailable
from perdure._embed.onnx import LocalEmbedder

WIDTH, HEADS = 8, 2
LAYER = "encoder.layer.0"
CONFIG = {"model_type": "bert", "hidden_act": "gelu", "num_hidden_layers": 1, "num_attention_heads": HEADS}


def write_bert(folder, tokenizer_folder, **config):
    shutil.copy(Path(tokenizer_folder) / "tokenizer.json", folder)
    (folder / "config.json").write_text(json.dumps(CONFIG | {"layer_norm_eps": 1e-12} | config))
    shapes = {
        f"embeddings.{name}_embeddings.weight": (600, WIDTH) for name in ("word", "position", "token_type")
    }
    dense = [f"attention.self.{name}" for name in ("query", "key", "value")]
    for name in (*dense, "attention.output.dense", "intermediate.dense", "output.dense"):
        shapes |= {f"{LAYER}.{name}.weight": (WIDTH, WIDTH), f"{LAYER}.{name}.bias": (WIDTH,)}
    for name in ("embeddings", f"{LAYER}.attention.output", f"{LAYER}.output"):
        shapes |= {f"{name}.LayerNorm.{part}": (WIDTH,) for part in ("weight", "bias")}
    random = np.random.default_rng(0)
    tensors = {name: random.normal(0, 0.7, shape).astype("<f4") for name, shape in shapes.items()}
    header, data = {}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + tensor.nbytes]
        header[name] = {"dtype": "F32", "shape": tensor.shape, "data_offsets": offsets}
        data += tensor.tobytes()
    written = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(written).to_bytes(8, "little") + written + data)
    return tensors


def embed_by_the_paper(tensors, ids):
    def dense(x, name):
        return x @ tensors[f"{LAYER}.{name}.weight"].T + tensors[f"{LAYER}.{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        return x * tensors[f"{name}.LayerNorm.weight"] + tensors[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "position": list(range(len(ids))), "token_type": [0]}
    x = norm(
        sum(tensors[f"embeddings.{name}_embeddings.weight"][at] for name, at in rows.items()), "embeddings"
    )
    heads = []
    parts = [np.hsplit(dense(x, f"attention.self.{name}"), HEADS) for name in ("query", "key", "value")]
    for query, key, value in zip(*parts, strict=True):
        shares = np.exp(query @ key.T / math.sqrt(WIDTH / HEADS))
        heads.append(shares / shares.sum(1, keepdims=True) @ value)
    x = norm(x + dense(np.hstack(heads), "attention.output.dense"), f"{LAYER}.attention.output")
    inner = dense(x, "intermediate.dense")
    inner = inner * (1 + np.vectorize(math.erf)(inner / math.sqrt(2))) / 2
    mean = norm(x + dense(inner, "output.dense"), f"{LAYER}.output").mean(0)
    return mean / np.linalg.norm(mean)


def test_texts_of_different_lengths_get_the_vectors_that_bert_defines(tmp_path, tiny_model_folder):
    tensors = write_bert(tmp_path, tiny_model_folder)
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).compile()
    texts = ["dog", "bee dog honey tax bee"]
    tokens = [tokenizer.encode(text, truncation=None, padding=None).ids for text in texts]
    expected = [embed_by_the_paper(tensors, ids) for ids in tokens]
    assert np.allclose(LocalEmbedder(str(tmp_path)).embed(texts), expected, atol=1e-3)


def test_another_architecture_is_refused(tmp_path, tiny_model_folder):
    write_bert(tmp_path, tiny_model_folder, model_type="mpnet")
    with pytest.raises(ModelUnavailable, match="mpnet model"):
        LocalEmbedder(str(tmp_path))
