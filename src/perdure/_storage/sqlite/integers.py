"""Integers from SQLite as arrays. A column arrives as one string, which is several times as fast as rows."""

from typing import Any

import apsw
import numpy as np

from perdure._storage.sqlite.scan import Keys


def columns(connection: apsw.Connection, names: tuple[str, ...], rest: str, *parameters: Any) -> list[Keys]:
    select = ", ".join(f"group_concat({name})" for name in names)
    [row] = connection.execute(f"SELECT {select} {rest}", parameters)
    return [numbers_in(column) for column in row]


def numbers_in(text: str | None) -> Keys:
    return np.fromstring(text, np.int64, sep=",") if text else np.zeros(0, np.int64)
