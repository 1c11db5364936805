"""The SQL that enforces the roles. It runs after every table exists, and is safe to repeat."""

import os

from perdure._base import limits

with open(os.path.splitext(__file__)[0] + ".sql", encoding="utf-8") as _file:
    RULES = _file.read().replace("{undo_days}", str(limits.UNDO_DAYS))
