"""Keeps commits from crowding out the rest of a search.

A repository has many commits for each file, and they repeat its words. What is true now comes first.
"""

from perdure._base import words
from perdure._base.records import Hit

_HITS_PER_COMMIT = 5
# A commit comes before another hit only if it matches clearly better.
_SCORE_SHARE = 0.8
_CLOSE_COSINE = 0.45


def merge(query: str, others: list[Hit], commits: list[Hit], limit: int, *, ranked: bool) -> list[Hit]:
    """Give commits at most a fifth of the places, and the places that nothing else takes."""
    if not ranked:
        return [*others, *commits][:limit]
    if others:
        commits = [hit for hit in commits if _is_about(query, hit)]
    commits = commits[: max(1, limit // _HITS_PER_COMMIT, limit - len(others))]
    for hit in commits:
        hit.reasons["history"] = -abs(hit.score) * (1 - _SCORE_SHARE)
        hit.score += hit.reasons["history"]
    return sorted([*others, *commits], key=lambda hit: -hit.score)[:limit]


def _is_about(query: str, hit: Hit) -> bool:
    """Whether the message or the author matches. If only a file's name does, the file is the better hit."""
    message = f"{hit.title or ''} {hit.text or ''}".partition("\nFiles: ")[0]
    shared = words.extract_stems(query) & words.extract_stems(message)
    return (hit.cosine or 0) >= _CLOSE_COSINE or bool(shared)
