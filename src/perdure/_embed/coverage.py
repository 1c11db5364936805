"""Tells whether a model knows only English. Its opinion of other text is then noise."""

import functools
import json
import re

from perdure._base.errors import ModelUnavailable
from perdure._embed import model_files

MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

# A server does not show its model's vocabulary, so these are known by name.
_ENGLISH_NAMES = r"(?i)all-minilm|all-mpnet|[-_]en\b|nomic-embed-text(?!-v2)|mxbai-embed|^e5-|/e5-"
# English vocabularies have 30 to 50 thousand tokens, and multilingual ones over 100 thousand.
_MAX_ENGLISH_TOKENS = 70_000
_MAX_ENGLISH_BYTES = 5_000_000
_ENGLISH_WORDS = frozenset({"although", "government", "yesterday"})


def knows_only_english(name: str) -> bool:
    if name == model_files.DEFAULT_MODEL:
        return True
    if served := model_files.parse_served(name):
        return bool(re.search(_ENGLISH_NAMES, served[0]))
    try:
        return _has_english_vocabulary(name)
    except ModelUnavailable:  # In a team, the name may be a folder on another machine.
        return bool(re.search(_ENGLISH_NAMES, name))


@functools.lru_cache(maxsize=8)
def _has_english_vocabulary(name: str) -> bool:
    path = model_files.locate(name, download=False).folder / model_files.TOKENIZER
    if path.stat().st_size > _MAX_ENGLISH_BYTES:
        return False
    vocabulary = json.loads(path.read_bytes())["model"]["vocab"]
    tokens = {(entry if isinstance(entry, str) else entry[0]).lstrip("Ġ▁") for entry in vocabulary}
    return len(tokens) <= _MAX_ENGLISH_TOKENS and tokens >= _ENGLISH_WORDS
