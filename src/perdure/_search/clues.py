"""What a query says besides its topic: a time, a definition or a file. Each gives a hit from 0 to 1."""

import functools
import os
import re
from datetime import timedelta

from perdure._base import words
from perdure._base.filters import Selection
from perdure._base.records import Hit
from perdure._base.times import now
from perdure._search.dates import dates_in, written_at

# Things are told some days after they happen, and a day begins at different hours around the world.
_EARLY, _LATE = timedelta(days=1), timedelta(days=7)
_NAME = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*")
_LOOKS_LIKE_CODE = re.compile(r"[_.]|[a-z0-9][A-Z]|[A-Z][A-Z][a-z]")
# `auth` stands for `authentication`, but `re` stands for nothing.
_SHORTEST_ABBREVIATION = 4
FOLDER_SHARE = 0.5


class Clues:
    def __init__(self, query: str, terms: list[str]) -> None:
        dated = dates_in(query, now())
        self._span = (dated.since, dated.until) if dated and dated.since and dated.until else None
        names = _NAME.findall(query.replace("::", "."))
        self._symbols = [f".{name}" for name in names if len(names) == 1 or _LOOKS_LIKE_CODE.search(name)]
        self._stems = {words.stem(term) for term in terms if " " not in term}
        self._share_named = functools.cache(self._share)

    def period(self, selection: Selection) -> Selection | None:
        """The part of the selection that dates from the time which the query names."""
        if not self._span:
            return None
        since, until = self._span
        return selection._replace(
            since=max(since, selection.since or since), until=min(until, selection.until or until)
        )

    def date(self, hit: Hit) -> float:
        """It was written in the time that the query names, or just after."""
        return float(
            bool(
                self._span
                and self._span[0] - written_at(hit) <= _EARLY
                and written_at(hit) - self._span[1] < _LATE
            )
        )

    def definition(self, hit: Hit) -> float:
        """It defines a name that the query spells as code does, or that is the whole query."""
        if hit.kind != "code" or not self._symbols:
            return 0.0
        return float(any(f".{name}".endswith(tuple(self._symbols)) for name in hit.heading.split(", ")))

    def path(self, hit: Hit) -> float:
        """The query names its file of code, or the folder of that file."""
        if hit.kind != "code" or not hit.source:
            return 0.0
        folder, name = os.path.split(hit.source)
        by_folder = FOLDER_SHARE * self._share_named(os.path.basename(folder))
        return max(self._share_named(os.path.splitext(name)[0]), by_folder)

    def _share(self, name: str) -> float:
        parts = [words.stem(part) for part in words.parts(name)]
        return sum(any(_is_short_for(part, stem) for stem in self._stems) for part in parts) / (
            len(parts) or 1
        )


def _is_short_for(one: str, other: str) -> bool:
    short, long = sorted((one, other), key=len)
    return short == long or (len(short) >= _SHORTEST_ABBREVIATION and long.startswith(short))
