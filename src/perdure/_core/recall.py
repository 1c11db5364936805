"""Recall without a query: the context that hooks give an agent, and the memories similar to a new one."""

import os
from typing import TYPE_CHECKING, NamedTuple

from perdure._base import limits, trust, words
from perdure._base.errors import ModelUnavailable
from perdure._base.filters import Filter
from perdure._base.git import project_of, project_or_folder
from perdure._base.paths import is_within
from perdure._base.records import Hit, Record, Vector
from perdure._core import agent_view, lookup, memories, projects, search_cache
from perdure._core.browse import is_current
from perdure._core.retrieval import embed_query, search_stored
from perdure._storage.protocol import RecordKey, Storage

if TYPE_CHECKING:
    from perdure._embed.service import EmbeddingService


_SIMILAR_COSINE = 0.72
_SIMILAR_WORD_OVERLAP = 0.5
_MAX_SIMILAR = 3


def find_similar(storage: Storage, embeddings: "EmbeddingService | None", memory: Record) -> list[Hit]:
    """Find global memories, and those of the same project, that are close in meaning or share most words."""
    text = (memory.text or "")[: limits.QUERY_CHARACTERS]
    own = _extract_stems(text)
    selection = Filter(memory.collection, kinds=("memory",), projects=(memory.project, None))
    close: dict[str, Hit] = {}
    for hit in search_stored(storage, embeddings, text, selection, limit=2 * _MAX_SIMILAR):
        other = _extract_stems(hit.text or "")
        if (
            len(own & other) >= _SIMILAR_WORD_OVERLAP * len(own | other)
            or (hit.cosine or 0) >= _SIMILAR_COSINE
        ):
            close.setdefault(hit.id, hit)
    close.pop(memory.id, None)
    hits = list(close.values())[:_MAX_SIMILAR]
    agent_view.redact_hits(storage, hits)
    return hits


def _extract_stems(text: str) -> set[str]:
    return {words.stem(term) for term in words.extract_terms(text) if " " not in term or not term.isascii()}


# A memory is relevant at the first cosine, or at the second if it shares a word with the prompt.
# docs/hooks.md shows how often that is.
_RELEVANT_COSINE = 0.43
_RELEVANT_COSINE_WITH_WORDS = 0.31
# There are many passages of files and sessions, and some are close by chance, so they need a higher score.
_PASSAGE_COSINE_MARGIN = 0.06
_RELEVANT_WORD_OVERLAP = 0.5
_PROMPT_CHARACTERS = 2000

_RECENT_SESSIONS = 5
# More than the start of a session has room for.
_MAX_DECISIONS = 40


class Orientation(NamedTuple):
    rules: list[Record]
    decisions: list[Record]
    last_session: Record | None


class Recall:
    """Selects the context that hooks give an agent."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def orient(self, folder: str, session: str | None) -> Orientation:
        """Return what a session should know at its start.

        That is every golden rule, the most important decisions and preferences, and the last session.
        """
        names = projects.resolve(self._storage, os.path.realpath(folder))
        trusted = _build_memory_filter(names)
        with self._storage.read() as reader:
            rules = [one for one in reader.records(trusted._replace(golden=True)) if is_current(reader, one)]
            wanted = trusted._replace(golden=False, types=("decision", "preference"))
            decisions = reader.top_memories(wanted, _MAX_DECISIONS)
            sessions = reader.record_keys(Filter(kinds=("session",), projects=names, trusted=True))
            latest = [key for key in sessions if _is_other_main_session(key.id, session)][-_RECENT_SESSIONS:]
            earlier = [lookup.load(reader, key) for key in latest]
            last = max(earlier, key=lambda one: one.updated.timestamp() if one.updated else 0, default=None)
        rules.reverse()
        rules.sort(key=lambda one: (one.project is None, -trust.importance(one) - trust.confidence(one)))
        return Orientation(rules, decisions, last)

    def find_relevant(
        self,
        embeddings: "EmbeddingService | None",
        prompt: str,
        folder: str,
        session: str | None,
        limit: int,
    ) -> list[Hit]:
        """Return the hits that are relevant to a prompt, usually none. Without a model, it uses words."""
        prompt = prompt.strip()[:_PROMPT_CHARACTERS]
        prompt_words = _extract_stems(prompt)
        if len(prompt_words) < 2:
            return []
        try:
            vector = embed_query(self._storage, embeddings, prompt) if embeddings else None
        except ModelUnavailable:
            embeddings, vector = None, None
        hits: list[Hit] = []
        for selection in _build_filters(folder, projects.resolve(self._storage, os.path.realpath(folder))):
            hits += _search_relevant(
                self._storage, embeddings, prompt, vector, prompt_words, selection, limit
            )
        with self._storage.read() as reader:
            outdated = search_cache.find_outdated(reader, hits)
        hits = [hit for hit in hits if hit.source not in outdated]
        best: dict[RecordKey, Hit] = {}
        for hit in sorted(hits, key=lambda hit: (hit.kind != "memory", -hit.score)):
            if not (session and hit.id.startswith(session)) and not _has_false_project(hit, folder):
                best.setdefault(RecordKey(hit.collection, hit.id), hit)
        chosen = list(best)[:limit]
        memories.record_use(self._storage, [key for key in chosen if best[key].kind == "memory"])
        hits = [best[key] for key in chosen]
        agent_view.redact_hits(self._storage, hits)
        return hits


def _is_other_main_session(id: str, session: str | None) -> bool:
    """A subagent's conversation is stored under its session's id, and never counts as the last session."""
    return id != session and "/agent-" not in id


def _has_false_project(hit: Hit, folder: str) -> bool:
    """Whether it is a session from a Markdown file that claims this project but lies outside it."""
    if hit.kind != "session" or not hit.source or not hit.source.lower().endswith((".md", ".markdown")):
        return False
    if not os.path.isabs(hit.source):  # It is on a colleague's machine, where its path cannot be checked.
        return True
    return project_of(hit.source) != project_or_folder(folder) and not is_within(
        hit.source, os.path.realpath(folder)
    )


def _search_relevant(
    storage: Storage,
    embeddings: "EmbeddingService | None",
    prompt: str,
    vector: Vector | None,
    prompt_words: set[str],
    selection: Filter,
    limit: int,
) -> list[Hit]:
    found = search_stored(storage, embeddings, prompt, selection, limit=2 * limit, vector=vector)
    return [hit for hit in found if _is_relevant(hit, prompt_words) and not _is_muted(hit)]


def _is_muted(hit: Hit) -> bool:
    return hit.memory is not None and hit.memory.confidence <= 0 and not hit.memory.golden


def _is_relevant(hit: Hit, prompt_words: set[str]) -> bool:
    hit_words = _extract_stems(f"{hit.title or ''} {hit.heading} {hit.text}")
    shared = len(prompt_words & hit_words)
    has_most_words = shared >= 2 and shared >= _RELEVANT_WORD_OVERLAP * min(len(prompt_words), len(hit_words))
    if hit.cosine is None:
        return has_most_words
    cosine, needed = (hit.cosine, 1) if hit.kind == "memory" else (hit.cosine - _PASSAGE_COSINE_MARGIN, 2)
    return cosine >= _RELEVANT_COSINE or (cosine >= _RELEVANT_COSINE_WITH_WORDS and shared >= needed)


def _build_memory_filter(names: tuple[str, ...]) -> Filter:
    return Filter(kinds=("memory",), projects=(*names, None), trusted=True)


def _build_filters(folder: str, names: tuple[str, ...]) -> list[Filter]:
    here = project_or_folder(folder)
    scopes = [
        _build_memory_filter(names),
        Filter(kinds=("note", "code", "session"), projects=names),
    ]
    # Files outside a repository have no project. A home folder is too large to count as a project.
    if not project_of(folder) and not os.path.expanduser("~/").startswith(here.rstrip("/") + "/"):
        scopes.append(Filter(kinds=("note", "code"), paths=(here,), projects=(None,)))
    return scopes
