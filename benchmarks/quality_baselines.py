"""The plain methods that search must beat: stemmed BM25, and its rank fusion with the vectors."""

import re
from collections import Counter
from typing import Any

import numpy as np

from benchmarks.search_peers import Search

# By the end of a collection's name, as in xquad-de. A language without a stemmer is matched as written.
_STEMMERS = {
    "ar": "arabic",
    "de": "german",
    "el": "greek",
    "en": "english",
    "es": "spanish",
    "hi": "hindi",
    "ro": "romanian",
    "ru": "russian",
    "tr": "turkish",
}
_UNSPACED = ("th", "zh")
_WORD = r"[\w\u0900-\u0963\u0e00-\u0e7f]+"
_FUSED, _FUSION_CONSTANT = 100, 60


def bm25(ids: list[str], texts: list[str], language: str) -> Search:
    """Over whole records, with the language's Snowball stemmer, or by pairs of unspaced characters."""
    import bm25s
    import Stemmer
    from bm25s.stopwords import STOPWORDS_EN

    stem = Stemmer.Stemmer(_STEMMERS[language]).stemWords if language in _STEMMERS else list
    common = STOPWORDS_EN if language == "en" else ()

    def split(text: str) -> list[str]:
        found = re.findall(_WORD, text.lower())
        if language in _UNSPACED:
            return [run[at : at + 2] for run in found for at in range(max(1, len(run) - 1))]
        return list(stem([word for word in found if len(word) > 1 and word not in common]))

    whole: dict[str, str] = {}
    for id, text in zip(ids, texts, strict=True):
        whole[id] = f"{whole.get(id, '')}\n{text}"
    names, index = list(whole), bm25s.BM25()
    index.index([split(text) for text in whole.values()], show_progress=False)

    def search(query: str, _: Any, limit: int) -> list[str]:
        [found], [scores] = index.retrieve([split(query)], k=min(limit, len(names)), show_progress=False)
        return [names[number] for number in found[scores > 0]]

    return search


def fuse_ranks(ids: list[str], texts: list[str], vectors: Any, language: str) -> Search:
    """Reciprocal rank fusion of BM25 and each record's closest passage."""
    by_word = bm25(ids, texts, language)

    def search(query: str, vector: Any, limit: int) -> list[str]:
        closest = dict.fromkeys(ids[number] for number in np.argsort(-(vectors @ vector))[: 10 * _FUSED])
        scores: Any = Counter()
        for ranked in (by_word(query, vector, _FUSED), list(closest)[:_FUSED]):
            scores.update({id: 1 / (_FUSION_CONSTANT + rank) for rank, id in enumerate(ranked, 1)})
        return [id for id, _ in scores.most_common(limit)]

    return search
