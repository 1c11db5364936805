"""Validates records, collections and other input before anything is stored."""

import hashlib
import json
import math
import re
from array import array
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any, get_args

from perdure._base import limits
from perdure._base.errors import InvalidInput
from perdure._base.records import Collection, Distance, Kind, Origin, Record, Relation, copy_record
from perdure._base.times import parse_time

KINDS: tuple[Kind, ...] = get_args(Kind)
_ORIGINS = (*get_args(Origin), None)
_NUMBER_TYPES = (int, float, bool)
_NON_VECTOR_TYPES = (str, bytes, bytearray, set, Mapping)


def validate_record(record: Record) -> Record:
    """Return the record in the form that is stored, with an id, or say what is wrong with it."""
    if not isinstance(record, Record):
        raise InvalidInput(f"Expected a perdure.Record, not {type(record).__name__}.")
    if record.text is None and record.vector is None:
        raise InvalidInput("A record needs a text or a vector.")
    if record.kind not in KINDS:
        raise InvalidInput(f"There is no kind {abbreviate(record.kind)}. Use one of {', '.join(KINDS)}.")
    if record.origin not in _ORIGINS:
        raise InvalidInput(f"There is no origin {abbreviate(record.origin)}. Use person, agent or file.")
    if not isinstance(record.golden, bool):
        raise InvalidInput(f"golden must be true or false, not {abbreviate(record.golden)}.")
    if not isinstance(record.private, bool):
        raise InvalidInput(f"private must be true or false, not {abbreviate(record.private)}.")
    if record.text is not None:
        validate_text(record.text, "The text", limits.TEXT_CHARACTERS)
    checked = copy_record(record)
    for name in _OPTIONAL_FIELDS:
        if (value := getattr(record, name)) is not None:
            setattr(checked, name, _OPTIONAL_FIELDS[name](value))
    validate_metadata(record.metadata)
    validate_name(record.collection, "The collection")
    checked.tags = validate_tags(record.tags)
    checked.relations = _validate_relations(record.relations)
    checked.vector = vector = None if record.vector is None else validate_vector(record.vector)
    if record.id != "":
        validate_name(record.id, "The id")
    elif record.kind == "memory" and record.text is not None:
        checked.id = content_id(record.project, record.text)
    else:
        numbers = vector and vector.tolist()
        checked.id = content_id(record.project, record.text, record.title, record.metadata, numbers)
    return checked


def validate_collection(collection: Collection) -> Collection:
    for name in (collection.name, collection.tenant, collection.database):
        validate_name(name, "A collection's name")
    validate_text(collection.id, "A collection's id", limits.NAME_CHARACTERS)
    if collection.distance not in get_args(Distance):
        raise InvalidInput(f"There is no distance {abbreviate(collection.distance)}. Use cosine, l2 or ip.")
    if collection.dimension is not None:
        validate_count(collection.dimension, "The dimension", limits.DIMENSIONS)
    if not isinstance(collection.embed, bool) or not isinstance(collection.chroma, bool):
        raise InvalidInput("A collection's embed and chroma must be true or false.")
    validate_metadata(collection.metadata)
    validate_metadata(collection.configuration)
    return collection


def content_id(*content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def validate_text(text: object, what: str, most: int) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"{what} must be a string, not {abbreviate(text)}.")
    if len(text) > most:
        raise InvalidInput(f"{what} has {len(text):,} characters and the limit is {most:,}. Shorten it.")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise InvalidInput(f"{what} is not valid Unicode. Convert it to UTF-8 first.")
    return text


def validate_name(name: object, what: str) -> str:
    name = validate_text(name, what, limits.NAME_CHARACTERS)
    if not name or "\0" in name:
        raise InvalidInput(f"{what} cannot be empty or hold a NUL character.")
    return name


def validate_count(count: object, what: str, most: int, least: int = 1) -> int:
    """Also takes numpy's integers, and returns a plain one."""
    if type(count) is int and least <= count <= most:
        return count
    if not isinstance(count, Integral) or isinstance(count, bool) or not least <= int(count) <= most:
        raise InvalidInput(
            f"{what} must be a whole number from {least} to {most:,}, not {abbreviate(count)}."
        )
    return int(count)


def validate_tags(tags: object, most: int = limits.TAGS) -> list[str]:
    if type(tags) is list and not tags:
        return []
    if isinstance(tags, str | bytes | Mapping) or not isinstance(tags, Iterable):
        raise InvalidInput(f'Tags must be a list of strings, like ["ops"], not {abbreviate(tags)}.')
    distinct = list(dict.fromkeys([validate_name(tag, "A tag") for tag in tags]))
    if len(distinct) > most:
        raise InvalidInput(f"There are {len(distinct):,} tags and the limit is {most:,}. Give fewer.")
    return distinct


def validate_vector(vector: Any) -> "array[float]":
    """Pack a list or a numpy array as 32-bit floats, without importing numpy."""
    from_numpy = hasattr(vector, "astype")
    try:
        if from_numpy and (vector.ndim != 1 or vector.dtype.kind not in "fiu"):
            raise TypeError
        if not from_numpy and isinstance(vector, _NON_VECTOR_TYPES):
            raise TypeError
        validate_count(len(vector), "A vector's dimension", limits.DIMENSIONS)
        if from_numpy:  # numpy warns when it narrows a number that is too large, so `array` does that.
            vector = vector.tobytes() if vector.dtype == "f4" else vector.tolist()
        packed = array("f", vector)
    except (TypeError, OverflowError):
        raise InvalidInput(f"A vector must be one flat list of numbers, not {abbreviate(vector)}.") from None
    # Only a float whose top byte is 7F or FF can be NaN or infinite. That test is much faster than the sum.
    top_bytes = (vector if isinstance(vector, bytes) else packed.tobytes())[3::4]
    if (0x7F in top_bytes or 0xFF in top_bytes) and not math.isfinite(sum(packed)):
        raise InvalidInput("The vector holds NaN, an infinity or a number too large for a 32-bit float.")
    return packed


def validate_metadata(metadata: object) -> dict[str, Any]:
    if not isinstance(metadata, dict):
        raise InvalidInput(f"Metadata must be an object with string keys, not {abbreviate(metadata)}.")
    if not _is_small_and_flat(metadata):
        _validate_json(metadata, limits.METADATA_CHARACTERS, limits.METADATA_DEPTH)
    return metadata


def _is_small_and_flat(metadata: dict[Any, Any]) -> bool:
    """A fast path for typical metadata, three times as fast as the full check."""
    for key, value in metadata.items():
        if type(key) is not str or not key.isascii() or len(key) > 100:
            return False
        if type(value) is str:
            if not value.isascii() or len(value) > 5000:
                return False
        elif type(value) not in _NUMBER_TYPES or not -(10**18) < value < 10**18:
            return False
    return len(metadata) <= 100


def _validate_json(value: object, remaining: int, depth: int) -> int:
    """Check that the value is plain JSON, and return `remaining` minus its size in characters."""
    if isinstance(value, str):
        remaining -= 2 + len(validate_text(value, "A metadata value", limits.METADATA_CHARACTERS))
    elif isinstance(value, int) or value is None:
        if value and value.bit_length() > 1000:
            raise InvalidInput("A number in the metadata is too large. Store it as a string.")
        remaining -= 2
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise InvalidInput("Metadata cannot hold NaN or an infinity. Use null instead.")
        remaining -= 4
    elif depth == 0:
        raise InvalidInput(f"The metadata is nested more than {limits.METADATA_DEPTH} deep. Flatten it.")
    elif isinstance(value, dict):
        for key, inner in value.items():
            remaining -= len(validate_text(key, "A metadata key", limits.NAME_CHARACTERS))
            remaining = _validate_json(inner, remaining - 4, depth - 1)
    elif isinstance(value, list):
        for inner in value:
            remaining = _validate_json(inner, remaining - 1, depth - 1)
    else:
        raise InvalidInput(f"Metadata holds JSON values only. Convert the {type(value).__name__} first.")
    if remaining < 0:
        raise InvalidInput(
            f"The metadata is over the limit of {limits.METADATA_CHARACTERS:,} characters. "
            "Put long content in the text."
        )
    return remaining


def _validate_fraction(value: object, what: str) -> float:
    if not isinstance(value, int | float) or isinstance(value, bool) or not 0 <= value <= 1:
        raise InvalidInput(f"{what} must be a number from 0 to 1, not {abbreviate(value)}.")
    return round(float(value), 6)


# For each field that may be None, the function that checks a value and returns its stored form.
_OPTIONAL_FIELDS: dict[str, Callable[[Any], object]] = {
    "title": lambda value: validate_text(value, "The title", limits.NAME_CHARACTERS),
    "project": lambda value: validate_text(value, "The project", limits.NAME_CHARACTERS),
    "source": lambda value: validate_text(value, "The source", limits.NAME_CHARACTERS),
    "type": lambda value: validate_text(value, "The type", limits.NAME_CHARACTERS),
    "written_by": lambda value: validate_name(value, "written_by"),
    "created": lambda value: parse_time(value, "created"),
    "updated": lambda value: parse_time(value, "updated"),
    "used": lambda value: parse_time(value, "used"),
    "importance": lambda value: _validate_fraction(value, "importance"),
    "confidence": lambda value: _validate_fraction(value, "confidence"),
}


def _validate_relations(relations: object) -> list[Relation]:
    if relations == []:
        return []
    if not isinstance(relations, list) or not all(isinstance(one, Relation) for one in relations):
        raise InvalidInput("Relations must be a list, each with a type and a target.")
    validate_count(len(relations), "The number of relations", limits.TAGS)
    for relation in relations:
        validate_name(relation.type, "A relation's type")
        validate_name(relation.target, "A relation's target")
    return list(dict.fromkeys(relations))


def abbreviate(value: object) -> str:
    """Show a value of any size in a message."""
    import reprlib

    shortener = reprlib.Repr()
    shortener.maxstring = 120
    return shortener.repr(value)
