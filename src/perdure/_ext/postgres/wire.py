"""Encoding and decoding of values in PostgreSQL's binary format.

A Python string travels as bytea. PostgreSQL's text refuses NUL and sorts by the server's locale, and bytes
do neither. Arrays are packed here because psycopg's own take several times as long on a large write.
"""

import struct
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import psycopg
from psycopg.adapt import AdaptersMap, Dumper
from psycopg.pq import Format
from psycopg.types.numeric import Int8BinaryDumper

from perdure._base.records import Vector
from perdure._storage.rows import pack_vector

_BYTEA, _BIGINT, _TEXT = (psycopg.postgres.types[name].oid for name in ("bytea", "int8", "text"))
_NULL = b"\xff\xff\xff\xff"
_length = struct.Struct(">i").pack
_bigint = struct.Struct(">iq").pack


class Packed:
    """A parameter that is in the binary format already. The statement says its type, with a cast."""

    def __init__(self, data: bytes) -> None:
        self.data = data


class _PackedDumper(Dumper):
    format = Format.BINARY

    def dump(self, obj: Packed) -> bytes:
        return obj.data


class _StringDumper(Dumper):
    format = Format.BINARY
    oid = _BYTEA

    def dump(self, obj: str) -> bytes:
        return obj.encode()


def adapters() -> AdaptersMap:
    own = AdaptersMap(psycopg.adapters)
    own.register_dumper(Packed, _PackedDumper)
    own.register_dumper(str, _StringDumper)
    own.register_dumper(int, Int8BinaryDumper)
    as_text: Any = own.get_loader(_TEXT, Format.BINARY)
    own.register_loader(_BYTEA, as_text)
    return own


def _array(oid: int, items: list[bytes]) -> Packed:
    return Packed(struct.pack(">5i", 1, 1, oid, len(items), 1) + b"".join(items))


def _prefix_lengths(values: Iterable[bytes | None]) -> list[bytes]:
    return [_NULL if value is None else _length(len(value)) + value for value in values]


def integers(values: Iterable[int | None]) -> Packed:
    """For $1::bigint[]."""
    return _array(_BIGINT, [_NULL if value is None else _bigint(8, value) for value in values])


def strings(values: Iterable[str | bytes | None]) -> Packed:
    """For $1::bytea[]."""
    return _array(
        _BYTEA, _prefix_lengths(value.encode() if isinstance(value, str) else value for value in values)
    )


def texts(values: Iterable[str]) -> Packed:
    """For $1::text[]. They must hold no NUL."""
    return _array(_TEXT, _prefix_lengths(value.encode() for value in values))


def vectors(oid: int, values: Sequence[Vector | None]) -> Packed:
    """For $1::vector[]. The type's oid differs from one database to the next."""
    return _array(oid, _prefix_lengths(None if value is None else vector(value).data for value in values))


def vector(value: Vector) -> Packed:
    numbers = array("f", pack_vector(value))
    numbers.byteswap()
    return Packed(struct.pack(">HH", len(numbers), 0) + numbers.tobytes())


def floats(stored: bytes) -> "array[float]":
    """A vector that the server sent."""
    numbers = array("f", stored[4:])
    numbers.byteswap()
    return numbers


class Parameters(list[Any]):
    """The parameters of a statement that is being built."""

    def bind(self, value: object, type: str = "") -> str:
        self.append(value)
        return f"${len(self)}::{type}" if type else f"${len(self)}"
