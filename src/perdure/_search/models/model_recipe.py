"""How a model's authors meant it to be run, and the fingerprint by which a store knows it."""

import hashlib
import json
from typing import Any, NamedTuple

from perdure._search.models import model_files
from perdure._search.models.model_files import ModelFiles

# Attention's memory grows with the square of the window, and passages are shorter than this.
_LONGEST_WINDOW = 512
# The default model was trained for this window, but its ONNX export does not say so.
_DEFAULT_MODEL_WINDOW = 256

_POOLING_FLAGS = {"mean_tokens": "mean", "cls_token": "cls"}


class Recipe(NamedTuple):
    pooling: str
    window: int
    query_prompt: str
    document_prompt: str
    has_more_layers: bool  # After the pooling; only a graph that pools by itself holds them.


def read_recipe(files: ModelFiles) -> Recipe:
    """Read the files that sentence-transformers saves. A model without them is mean-pooled."""

    def settings(file: str) -> Any:
        return json.loads((files.folder / file).read_bytes()) if file in files.checksums else {}

    pooling = settings("1_Pooling/config.json")
    flags = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if "_mode_" in key and on]
    mode = pooling.get("pooling_mode") or " and ".join(_POOLING_FLAGS.get(flag, flag) for flag in flags)

    is_default = files.checksums[files.weights] == model_files.DEFAULT_WEIGHTS_SHA256
    limits = (
        settings("sentence_bert_config.json").get("max_seq_length"),
        settings("tokenizer_config.json").get("model_max_length"),
        settings("config.json").get("max_position_embeddings"),
        _DEFAULT_MODEL_WINDOW if is_default else _LONGEST_WINDOW,
    )
    prompts = settings("config_sentence_transformers.json").get("prompts") or {}
    layers = {module["type"].rpartition(".")[2] for module in settings("modules.json")}
    return Recipe(
        pooling=mode or "mean",
        window=int(min(limit for limit in limits if limit)),
        query_prompt=prompts.get("query") or "",
        document_prompt=prompts.get("document") or prompts.get("passage") or prompts.get("corpus") or "",
        has_more_layers=bool(layers - {"Transformer", "Pooling", "Normalize"}),
    )


def fingerprint(files: ModelFiles, recipe: Recipe) -> str:
    """Everything that decides a vector, and nothing about where the files lie."""
    contents = sorted(sha256 for file, sha256 in files.checksums.items() if file not in model_files.SETTINGS)
    decisive = [contents, recipe.pooling, recipe.window, recipe.query_prompt, recipe.document_prompt]
    return hashlib.sha256(json.dumps(decisive).encode()).hexdigest()[:16]
