"""What a query says besides its topic: a time, a definition or a file. Each gives a hit from 0 to 1."""

import functools
import os
import re
from collections.abc import Collection
from datetime import timedelta

from perdure._base import words
from perdure._base.filters import Selection
from perdure._base.records import Hit
from perdure._base.times import now
from perdure._search.dates import period_in, written_at

# Things are told some days after they happen, and a day begins at different hours around the world.
_DAY, _LATE = timedelta(days=1), timedelta(days=7)
LATE_SHARE = 0.6

_NAME = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*")
_LOOKS_LIKE_CODE = re.compile(r"[_.]|[a-z0-9][A-Z]|[A-Z][A-Z][a-z]")
# `auth` stands for `authentication`, but `re` stands for nothing.
_SHORTEST_ABBREVIATION = 4
FOLDER_SHARE = 0.5
_AUXILIARY_PATH = re.compile(
    r"/(?:tests?|__tests__|spec|testdata|examples?|benchmarks?|benches)/"
    r"|(?:/test_[^/]*|/conftest|[._](?:test|spec)|[a-z]Tests?)\.\w+$"
)
_ASKS_FOR_AUXILIARY = ("test", "spec", "conftest", "fixture", "mock", "example", "benchmark")
EXPORTS_SHARE = 0.5


class TimeClue:
    def __init__(self, query: str) -> None:
        self._dated = period_in(query, now())

    def period(self, selection: Selection) -> Selection | None:
        """The part of the selection that dates from the time which the query names."""
        return selection.during(self._dated.since, self._dated.until) if self._dated else None

    def fit(self, hit: Hit) -> float:
        """It was written in the time that the query names, or just after."""
        if not self._dated:
            return 0.0
        written, (since, until, _) = written_at(hit), self._dated
        if since and since - written > _DAY:
            return 0.0
        if not until or written - until < _DAY:
            return 1.0
        return LATE_SHARE if since and written - until < _LATE else 0.0


class CodeClues:
    def __init__(self, query: str, terms: list[str], files: Collection[str]) -> None:
        """`files` are those of the hits. The folders that hold them all say nothing about any one."""
        names = _NAME.findall(query.replace("::", "."))
        self._symbols = tuple(
            f".{name}" for name in names if len(names) == 1 or _LOOKS_LIKE_CODE.search(name)
        )
        self._stems = {words.stem(term) for term in terms if " " not in term}
        self._wants_auxiliary = not self._stems.isdisjoint(map(words.stem, _ASKS_FOR_AUXILIARY))
        root = len(os.path.commonprefix(list(files)).rpartition("/")[0])  # noqa: RUF071  Some may be relative.
        self._asked: dict[str, set[str]] = {}
        self._named: dict[str, float] = {}
        self._paths = {file: self._path_share(file[root:]) for file in files}
        self._auxiliary = {file for file in files if _AUXILIARY_PATH.search(f"/{file[root:]}")}

    def definition(self, hit: Hit) -> float:
        """It defines a name that the query spells as code does, or that is the whole query."""
        if not self._symbols:
            return 0.0
        return float(any(f".{name}".endswith(self._symbols) for name in hit.heading.split(", ")))

    def name(self, hit: Hit) -> float:
        """The share of the query's words that name the class or function in which it lies."""
        if hit.heading not in self._named:
            most = max(len(set().union(*map(self._asking_for, name))) for name in _outermost(hit.heading))
            self._named[hit.heading] = most / (len(self._stems) or 1)
        return self._named[hit.heading]

    def path(self, hit: Hit) -> float:
        """The query names its file, or the folder of that file."""
        return self._paths.get(hit.source or "", 0.0)

    def auxiliary(self, hit: Hit) -> float:
        """It is a test or an example and the query asks for none, or it is a package's list of exports."""
        if hit.source in self._auxiliary and not self._wants_auxiliary:
            return 1.0
        return EXPORTS_SHARE * (hit.title == "__init__.py" and not hit.heading)

    def _path_share(self, path: str) -> float:
        *_, folder, name = f"/{path}".split("/")
        return max(
            self._share_asked(name.rsplit(".", 1)[0] or name), FOLDER_SHARE * self._share_asked(folder)
        )

    def _share_asked(self, name: str) -> float:
        parts = _stems_of(name)
        return sum(bool(self._asking_for(part)) for part in parts) / (len(parts) or 1)

    def _asking_for(self, part: str) -> set[str]:
        """The query's words that are this part of a name, or a longer or shorter form of it."""
        if part not in self._asked:
            self._asked[part] = {
                stem for stem in self._stems if stem[:1] == part[:1] and _is_form_of(part, stem)
            }
        return self._asked[part]


def _is_form_of(part: str, stem: str) -> bool:
    """A stem has lost its ending already, so it needs one more letter: `applied` is not `application`."""
    return (
        part == stem
        or (len(part) >= _SHORTEST_ABBREVIATION and stem.startswith(part))
        or (len(stem) > _SHORTEST_ABBREVIATION and part.startswith(stem))
    )


@functools.lru_cache(maxsize=4096)
def _outermost(heading: str) -> frozenset[tuple[str, ...]]:
    return frozenset(_stems_of(name.partition(".")[0]) for name in heading.split(", "))


@functools.lru_cache(maxsize=4096)
def _stems_of(name: str) -> tuple[str, ...]:
    return tuple(map(words.stem, words.parts(name)))
