"""A repository's most central files and signatures, by PageRank over who uses whose definitions."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from perdure._base import code_paths
from perdure._base.errors import InvalidInput
from perdure._base.outlines import Tag
from perdure._base.paths import real_path
from perdure._base.validation import abbreviate
from perdure._core.code import resolution
from perdure._core.code.code_files import CodeFile, open_files
from perdure._core.code.resolution import Scope, Target
from perdure._core.lookup import Path
from perdure._storage.protocol import Storage

CHARACTERS_PER_TOKEN = 3
MIN_TOKENS, MAX_TOKENS = 50, 100_000

_DAMPING, _ROUNDS = 0.85, 20
_MAX_CANDIDATES = 8  # A name with more definitions says little about any of them.
_GUESS_WEIGHT, _AUXILIARY_WEIGHT, _OWN_FILE_WEIGHT = 0.1, 0.1, 0.05
# Each further signature of a file counts less, so that one file does not take the whole budget.
_DECAY = 0.7

_Links = dict[CodeFile, dict[Target, float]]


@dataclass(slots=True)
class MappedFile:
    source: str
    symbols: list[str]
    """Signatures, in the order of the file. A member's is indented."""


@dataclass(slots=True)
class CodeMap:
    files: list[MappedFile] = field(default_factory=list)
    """The most central first."""
    omitted: int = 0
    """How many files with definitions did not fit."""
    notices: list[str] = field(default_factory=list)


def build_map(storage: Storage, path: Path, tokens: int) -> CodeMap:
    """The budget covers the signatures, and the files' paths below `path`."""
    if type(tokens) is not int or not MIN_TOKENS <= tokens <= MAX_TOKENS:
        raise InvalidInput(f"tokens must be from {MIN_TOKENS} to {MAX_TOKENS:,}, not {abbreviate(tokens)}.")
    top, result = real_path(path), CodeMap()
    with open_files(storage, top, None, result.notices) as files:
        files.sort(key=lambda file: file.source)
        targets = [
            Target(file, tag) for file in files for tag in file.outline.definitions if tag.kind != "extension"
        ]
        priors = {file: _weigh_path(file.source.removeprefix(top)) for file in files}
        links = _link(files, targets)
        ranks = _rank_files(links, priors)
        chosen = _fill(_rank_targets(targets, links, ranks), top, tokens * CHARACTERS_PER_TOKEN)
    for file in sorted(chosen, key=lambda file: (-ranks[file], file.source)):
        in_order = sorted(chosen[file].items(), key=lambda item: (item[0].first_line, -item[0].last_line))
        result.files.append(MappedFile(file.source, [signature for _, signature in in_order]))
    result.omitted = len({one.file for one in targets}) - len(chosen)
    if not targets:
        result.notices.append(f"No parsed code in {top} defines anything.")
    return result


def _link(files: list[CodeFile], targets: list[Target]) -> _Links:
    """How much each file uses each definition."""
    by_name = defaultdict(list)
    for target in targets:
        by_name[target.tag.name].append(target)
    links: _Links = {}
    for file in files:
        scope, weights = Scope(file), defaultdict[Target, float](float)
        for name, uses in file.outline.uses.items():
            if not 0 < len(candidates := by_name.get(name, [])) <= _MAX_CANDIDATES:
                continue
            for qualifier, lines in uses.items():
                within = scope.find_enclosing(lines[0])
                rates = [scope.rate(one, qualifier, within) for one in candidates]
                top = max(rates)
                weight = math.sqrt(len(lines)) / rates.count(top)
                weight *= 1 if top >= resolution.SIMILAR else _GUESS_WEIGHT
                for one, rate in zip(candidates, rates, strict=True):
                    if rate == top != resolution.NONE:
                        weights[one] += weight * (_OWN_FILE_WEIGHT if one.file is file else 1)
        links[file] = weights
    return links


def _rank_files(links: _Links, priors: dict[CodeFile, float]) -> dict[CodeFile, float]:
    shares: dict[CodeFile, dict[CodeFile, float]] = {}
    for file, weights in links.items():
        shares[file] = defaultdict(float)
        total = sum(weights.values()) + 1  # So that a single weak link does not pass on a file's whole rank.
        for target, weight in weights.items():
            if target.file is not file:
                shares[file][target.file] += weight / total
    ranks = priors
    for _ in range(_ROUNDS):
        received = dict(priors)
        for file, others in shares.items():
            for other, share in others.items():
                received[other] += _DAMPING * ranks[file] * share * priors[other]
        ranks = received
    return ranks


def _rank_targets(targets: list[Target], links: _Links, ranks: dict[CodeFile, float]) -> list[Target]:
    used: defaultdict[Target, float] = defaultdict(float)
    for weights in links.values():
        for target, weight in weights.items():
            used[target] += weight
    places: Counter[CodeFile] = Counter()
    scores = {}
    for target in sorted(targets, key=lambda one: (-used[one], bool(one.tag.owner))):
        scores[target] = ranks[target.file] * _DECAY ** places[target.file]
        places[target.file] += 1
    return sorted(scores, key=lambda one: -scores[one])


def _fill(ranked: list[Target], top: str, room: int) -> dict[CodeFile, dict[Tag, str]]:
    """Take signatures while they fit, each with those of the definitions around it."""
    chosen: dict[CodeFile, dict[Tag, str]] = {}
    for target in ranked:
        file = target.file
        known = chosen.get(file, {})
        new = {
            tag: "  " * depth + file.read_signature(tag)
            for depth, tag in enumerate(_list_with_owners(target))
            if tag not in known
        }
        room -= sum(len(line) + len("\n>  ") for line in new.values())
        room -= 0 if known else len(file.source.removeprefix(top)) + 1
        if room < 0:
            break
        chosen[file] = known | new
    return chosen


def _list_with_owners(target: Target) -> Iterator[Tag]:
    own = target.tag
    for tag in target.file.outline.definitions if own.owner else ():
        if tag.first_line <= own.first_line <= tag.last_line and f"{own.owner}.".startswith(
            f"{tag.full_name}."
        ):
            yield tag
    yield own


def _weigh_path(path: str) -> float:
    return _AUXILIARY_WEIGHT if code_paths.is_auxiliary(path) or code_paths.is_vendored(path) else 1.0
