"""A model's tokenizer and ONNX graph: from a text to windows of tokens, and from those to vectors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from perdure._search.models import model_files
from perdure._search.models.embedder import Vectors
from perdure._search.models.model_files import ModelFiles
from perdure._search.models.model_recipe import Recipe


class Runtime:
    def __init__(self, files: ModelFiles, recipe: Recipe) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        self._recipe = recipe
        self._tokenizer = Tokenizer.from_file(str(files.folder / model_files.TOKENIZER)).compile()
        bare, framed = self._tokens("a"), self._tokens("a", framed=True)
        start = framed.index(bare[0])
        self._opening, self._closing = framed[:start], framed[start + len(bare) :]
        self._room = recipe.window - len(self._opening) - len(self._closing)
        if self._room <= max(len(self._tokens(p)) for p in (recipe.query_prompt, recipe.document_prompt)):
            raise ValueError(f"its window of {recipe.window} tokens leaves no room for text")

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Whole batches side by side beat threads within one batch.
        options.log_severity_level = 4  # Errors are raised; they need not be printed as well.
        self._session = onnxruntime.InferenceSession(
            str(files.folder / files.weights), options, ["CPUExecutionProvider"], enable_fallback=False
        )
        self._input_types = {
            item.name: np.int32 if item.type == "tensor(int32)" else np.int64
            for item in self._session.get_inputs()
        }
        outputs = [item.name for item in self._session.get_outputs()]
        known = [n for n in ("sentence_embedding", "last_hidden_state", "token_embeddings") if n in outputs]
        self._output = (known or outputs)[0]
        if self._output == "logits":
            raise ValueError("it is a classifier or a language model, not an embedding model")

    def windows(self, text: str, prompt: str) -> list[list[int]]:
        """The text's tokens, in as few equal parts as fit the model."""
        parts = [self._tokens(prompt + text)]
        if len(parts[0]) > self._room:
            head, body = (self._tokens(prompt.rstrip()), self._tokens(text)) if prompt else ([], parts[0])
            count = -(-len(body) // (self._room - len(head)))
            parts = [head + body[len(body) * i // count : len(body) * (i + 1) // count] for i in range(count)]
        # A model that frames nothing still needs one token for an empty text.
        return [self._opening + part + self._closing or [0] for part in parts]

    def run(self, batch: list[list[int]]) -> Vectors:
        lengths = np.array([len(tokens) for tokens in batch])
        positions = np.tile(np.arange(lengths.max()), (len(batch), 1))
        mask = positions < lengths[:, None]
        ids = np.zeros_like(positions)
        ids[mask] = np.concatenate(batch)
        offered: dict[str, NDArray[Any]] = {
            "input_ids": ids,
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(ids),
            "position_ids": positions,
        }
        if unknown := self._input_types.keys() - offered.keys():
            raise ValueError(f"it needs an input that a text model does not have ({min(unknown)})")
        if "attention_mask" not in self._input_types and not mask.all():
            return np.vstack([self.run([tokens]) for tokens in batch])  # It would read padding as text.
        inputs = {name: offered[name].astype(kind) for name, kind in self._input_types.items()}
        states = self._session.run([self._output], inputs)[0].astype(np.float32, copy=False)
        vectors = states if states.ndim == 2 else self._pool(states, mask)
        if not np.isfinite(vectors).all():
            raise ValueError("it gave values that are not numbers")
        return vectors

    def _pool(self, states: Vectors, mask: NDArray[np.bool_]) -> Vectors:
        if self._recipe.has_more_layers:
            raise ValueError("its ONNX file lacks the layers that follow the pooling")
        if self._recipe.pooling == "cls":
            return states[:, 0]
        if self._recipe.pooling != "mean":
            raise ValueError(f"it pools by {self._recipe.pooling}, and only mean and cls are supported")
        sums: Vectors = (states * mask[:, :, None]).sum(axis=1)  # The mean, once scaled to unit length.
        return sums

    def _tokens(self, text: str, *, framed: bool = False) -> list[int]:
        # The tokenizer refuses lone surrogates, and left to itself it cuts and pads as its file says.
        return self._tokenizer.encode(
            text.encode(errors="replace").decode(),
            add_special_tokens=framed,
            encode_special_tokens=True,  # "[SEP]" in a note is text.
            truncation=None,
            padding=None,
        ).ids
