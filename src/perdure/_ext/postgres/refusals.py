"""Turns the server's "permission denied" into a sentence with the next step."""

import re
from urllib.parse import unquote, urlsplit

import psycopg

from perdure._base.errors import NotAllowed


def explain_refusal(error: psycopg.Error, location: str) -> NotAllowed:
    cause = (error.diag.message_primary or "").rstrip(".")
    if error.diag.constraint_name == "role":
        return NotAllowed(f"{cause}. Nothing was changed. {error.diag.message_hint}")
    login = unquote(urlsplit(location).username or "LOGIN")
    if "for schema perdure" in cause:
        return NotAllowed(
            f"This login has no role in {location}. Ask an admin to run `perdure team grant {login} member`."
        )
    if re.search("for (table|sequence)", cause):
        return NotAllowed(
            f"This login may not write to {location} ({cause}). Ask an admin to run "
            f"`perdure team grant {login} member`. A reader can still save a memory as private."
        )
    return NotAllowed(
        f"This login lacks rights in {location}: {cause}. Run this with a login of the role that owns the "
        "database."
    )
