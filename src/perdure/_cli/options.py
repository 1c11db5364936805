"""Options that several commands share."""

import json
import os
from argparse import ArgumentParser, Namespace
from typing import Any

from perdure._base.errors import InvalidInput
from perdure._base.paths import real_path
from perdure._base.validation import KINDS
from perdure._core.lookup import Filters


def add_collection(parser: ArgumentParser, help: str = "only this collection (default: all)") -> None:
    parser.add_argument("--collection", metavar="C", help=help)


def add_no_embed(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--no-embed", action="store_true", help="leave the embedding for a later `perdure index`"
    )


def add_filters(parser: ArgumentParser) -> None:
    add_collection(parser)
    parser.add_argument(
        "--kind", action="append", choices=KINDS, metavar="K", help=f"one of {', '.join(KINDS)}"
    )
    parser.add_argument(
        "--tag", action="append", metavar="T", help="only with this tag; repeat to require several"
    )
    parser.add_argument("--since", metavar="D", help="from this date on, like 2026-03-14, yesterday or 7d")
    parser.add_argument("--until", metavar="D", help="before this date")
    parser.add_argument(
        "--project", metavar="PROJECT", help="only this project (such as .) and global records"
    )
    parser.add_argument(
        "--where", metavar="JSON", help="""a metadata filter, like '{"year": {"$gte": 2020}}'"""
    )


def resolve_project(name: str | None) -> str | None:
    """A project is named by its folder, or by the name that `perdure get` shows.

    Inside a repository, its short name means that repository.
    """
    if name is None:
        return None
    if name.startswith((".", "/", "~")) or os.path.isdir(name):
        return real_path(name)
    from perdure._base.git import project_of

    here = project_of(".") if "/" not in name else None
    return real_path(".") if here and here.rpartition("/")[2].lower() == name.lower() else name


def parse_json_object(text: str | None, option: str) -> dict[str, Any] | None:
    if text is None:
        return None
    advice = """Write it like '{"year": 2024}'."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{option} is not valid JSON ({error}). {advice}") from None
    if not isinstance(value, dict):
        raise InvalidInput(f"{option} is not a JSON object. {advice}")
    return value


def parse_filters(arguments: Namespace) -> Filters:
    return Filters(
        kind=arguments.kind,
        tags=arguments.tag,
        since=arguments.since,
        until=arguments.until,
        where=parse_json_object(arguments.where, "--where"),
        project=resolve_project(arguments.project),
    )
