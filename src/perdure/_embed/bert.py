"""Runs a BERT encoder from its safetensors file with numpy, for models that are published without ONNX."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perdure._embed.embedder import Vectors

_TYPES = {"F32": "<f4", "F16": "<f2"}
# RoBERTa's positions start after that of its padding token.
_FIRST_POSITION = {"bert": 0, "roberta": 2, "xlm-roberta": 2}
_WORDS = "embeddings.word_embeddings.weight"


class BertEncoder:
    def __init__(self, weights: Path, config_file: Path) -> None:
        config = json.loads(config_file.read_bytes())
        kind = config.get("model_type")
        positions = config.get("position_embedding_type", "absolute")
        if kind not in _FIRST_POSITION or config.get("hidden_act") != "gelu" or positions != "absolute":
            raise ValueError(f"it is a {kind} model with no .onnx file, and only plain BERT runs without one")
        self._first_position = _FIRST_POSITION[kind]
        self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
        self._epsilon = np.float32(config["layer_norm_eps"])
        self._tensors = _map_tensors(weights)
        if _WORDS not in self._tensors:
            raise ValueError("it is a classifier or a language model, not an embedding model")

    def encode(self, ids: NDArray[Any], mask: NDArray[np.bool_]) -> Vectors:
        """The last layer's state for each token of each text."""
        count, length = ids.shape
        positions = self._tensors["embeddings.position_embeddings.weight"][self._first_position :][:length]
        states = self._tensors[_WORDS][ids].astype(np.float32) + positions
        states += self._tensors["embeddings.token_type_embeddings.weight"][0]
        states = self._normalize(states.reshape(count * length, -1), "embeddings")
        padding = np.where(mask, 0, -1e9).astype(np.float32)[:, None, None, :]
        for number in range(self._layers):
            layer = f"encoder.layer.{number}"
            attended = self._attend(states, padding, f"{layer}.attention.self")
            states += self._project(attended, f"{layer}.attention.output.dense")
            states = self._normalize(states, f"{layer}.attention.output")
            inner = _gelu(self._project(states, f"{layer}.intermediate.dense"))
            states += self._project(inner, f"{layer}.output.dense")
            states = self._normalize(states, f"{layer}.output")
        result: Vectors = states.reshape(count, length, -1)
        return result

    def _attend(self, states: Vectors, padding: Vectors, name: str) -> Vectors:
        shape = (len(padding), padding.shape[-1], self._heads, -1)
        query, key, value = (
            self._project(states, f"{name}.{part}").reshape(shape).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(2, 3) / math.sqrt(query.shape[-1]) + padding
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed: Vectors = shares @ value / shares.sum(axis=-1, keepdims=True)
        return mixed.swapaxes(1, 2).reshape(states.shape)

    def _project(self, states: Vectors, name: str) -> Vectors:
        result: Vectors = states @ self._tensors[f"{name}.weight"].T + self._tensors[f"{name}.bias"]
        return result

    def _normalize(self, states: Vectors, name: str) -> Vectors:
        centred = states - states.mean(axis=-1, keepdims=True)
        centred /= np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + self._epsilon)
        weight, bias = (self._tensors[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        result: Vectors = centred * weight + bias
        return result


def _gelu(values: Vectors) -> Vectors:
    """The usual approximation, since numpy has no error function."""
    result: Vectors = 0.5 * values * (1 + np.tanh(values * (0.7978845608 + 0.0356774081 * values * values)))
    return result


def _map_tensors(path: Path) -> dict[str, NDArray[Any]]:
    """The file is mapped and not read, because most of it is the vectors of words that never come up."""
    data = np.asarray(np.memmap(path, np.uint8, "r"))
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    tensors = {}
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__" and entry["dtype"] in _TYPES:
            first, end = entry["data_offsets"]
            tensor = data[start + first : start + end].view(_TYPES[entry["dtype"]]).reshape(entry["shape"])
            tensors[name] = tensor if name == _WORDS else np.require(tensor, np.float32, "A")
    return tensors
