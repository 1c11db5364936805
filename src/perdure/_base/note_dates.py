"""The date that a note states: in its fields, or in its name or folders as note apps spell it."""

import re
import unicodedata
from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Any

# Without case, spaces and punctuation. The first that a note has is used.
_FIELDS = ("created", "date", "datecreated", "createdat", "createddate", "creationdate", "createdtime",
           "pubdate", "publishdate")  # fmt: skip
# Note apps write a month's name in their user's language.
_MONTHS = (
    "jan|january|januar|januari|janvier|enero|janeiro|gennaio|ianuarie|ocak|января|ιανουαρίου",
    "feb|february|februar|februari|février|febrero|fevereiro|febbraio|februarie|şubat|февраля|φεβρουαρίου",
    "mar|march|märz|maart|mars|marzo|março|martie|mart|марта|μαρτίου",
    "apr|april|avril|abril|aprile|aprilie|nisan|апреля|απριλίου",
    "may|mai|mei|maj|mayo|maio|maggio|mayıs|мая|μαΐου",
    "jun|june|juni|juin|junio|junho|giugno|iunie|haziran|июня|ιουνίου",
    "jul|july|juli|juillet|julio|julho|luglio|iulie|temmuz|июля|ιουλίου",
    "aug|august|augustus|augusti|août|agosto|ağustos|августа|αυγούστου",
    "sep|sept|september|septembre|septiembre|setembro|settembre|septembrie|eylül|сентября|σεπτεμβρίου",
    "oct|october|oktober|octobre|octubre|outubro|ottobre|octombrie|ekim|октября|οκτωβρίου",
    "nov|november|novembre|noviembre|novembro|noiembrie|kasım|ноября|νοεμβρίου",
    "dec|december|dezember|décembre|diciembre|dezembro|dicembre|decembrie|aralık|декабря|δεκεμβρίου",
)
_PIECES = {
    "year": r"(?P<year>(?:19|20)\d\d)",
    "month": r"(?P<month>\d\d?)",
    "name": f"(?<![a-z])(?P<month>{'|'.join(_MONTHS)})(?![a-z])",
    "day": r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
}
_DAYS = (
    r"{year}(?P<mark>[-_. /]){month}(?P=mark){day}",
    r"{year}[年년] ?{month}[月월] ?{day}",
    r"(?<![a-z]){year}(?P<month>\d\d)(?P<day>\d\d)(?:T?\d{{4}}(?:\d\d)?Z?)?(?![a-z])",
    r"{day}[-_. ]{{0,2}}(?:de )?{name}[-_., ]{{0,2}}(?:de )?{year}",
    r"{name}[-_. ]{{1,2}}{day}[-_, ]{{1,2}}{year}",
    r"{year}[-_ ]{name}[-_ ]{day}",
    r"(?P<day>\d\d?)\.{month}\.{year}",
    r"(?P<one>\d\d?)[-_/](?P<other>\d\d?)[-_/]{year}",
)
_YEAR_AND_MONTH = r"/{year}(?:[-_/](?:(?P=year)-)?(?P<number>\d\d?)(?:[-_. ]{{1,3}}[^\W\d_]+)?|[-_/ ]{name})/"
_DAY_IN_FOLDERS = (
    _YEAR_AND_MONTH + r"(?:(?P=number)-)?(?P<day>\d\d?)(?:(?:[-_ ][^/]*)?/[^/]*|[-_. ][^/]*)$",
    r"/{year}/{month}-(?P<day>\d\d)(?!\d)[^/]*$",
)
_PERIODS = (
    r"/{year}-?W(?P<week>\d\d)(?!\d)[^/]*$",
    r"/{year}[-_](?P<month>\d\d)(?![-_]?\d)[^/]*$",
    r"/{name}[-_ ]{year}\.\w+$",
    _YEAR_AND_MONTH + "[^/]*$",
)


def find_date_field(fields: Mapping[str, Any]) -> Any:
    """Return the value of the field that dates a note, or None."""
    if "at" not in " ".join(fields).lower():
        return None
    named = {
        re.sub(r"[-_ ]", "", name.lower()): value
        for name, value in fields.items()
        if "at" in name.lower() and value
    }
    return next((named[name] for name in _FIELDS if name in named), None)


def find_date_in_path(path: str, modified: datetime) -> datetime | None:
    """The day in a file's name or nearest folders. `modified` may refine a week or a month."""
    if not re.search(r"(?:19|20)\d\d", path):
        return None
    path = unicodedata.normalize("NFC", f"/{path}")
    *_, folder, name = path.split("/")
    if day := find_day(name):
        return day
    for pattern in _DAY_IN_FOLDERS:
        if (match := re.search(pattern.format(**_PIECES), path, re.I)) and (day := _to_midnight(match)):
            return day
    # A folder such as "backup 2026-03-14" says when its files were copied, so the date must come first.
    if day := find_day(folder, at_start=True):
        return day
    for pattern in _PERIODS:
        if (match := re.search(pattern.format(**_PIECES), path, re.I)) and (start := _to_midnight(match)):
            end = start + timedelta(7) if "week" in match.re.groupindex else _to_next_month(start)
            return modified if start <= modified < end else start
    return None


def _to_next_month(start: datetime) -> datetime:
    return (start + timedelta(32)).replace(day=1)


def find_day(text: str, at_start: bool = False) -> datetime | None:
    for pattern in _DAYS if re.search(r"\d{4}", text) else ():
        for match in re.finditer(rf"(?<!\d){pattern.format(**_PIECES)}(?!\d)", text, re.I):
            if not (at_start and match.start()) and (day := _to_midnight(match)):
                return day
    return None


def _to_midnight(match: re.Match[str]) -> datetime | None:
    """Return None for a day that does not exist, and for an ambiguous one such as 01-02-2026."""
    parts = {name: value for name, value in match.groupdict().items() if value}
    try:
        if "week" in parts:
            found = date.fromisocalendar(int(parts["year"]), int(parts["week"]), 1)
        elif "one" in parts:
            month, day = sorted((int(parts["one"]), int(parts["other"])))
            if month != day <= 12:
                return None
            found = date(int(parts["year"]), month, day)
        else:
            name = parts.get("number") or parts["month"]
            named = (number for number, names in enumerate(_MONTHS, 1) if re.fullmatch(names, name, re.I))
            month = int(name) if name.isdigit() else next(named)
            found = date(int(parts["year"]), month, int(parts.get("day", 1)))
    except ValueError:
        return None
    return datetime(found.year, found.month, found.day).astimezone()
