"""The indexes that format 3 adds for reads. The SQL is safe to repeat."""

from perdure._storage.rows import GOLDEN, encode_type

# A partial index serves only a query that has its very condition, so filters are built from these too.
IS_GOLDEN = f"position('{GOLDEN}' IN memory) > 0"
SAMPLED = 8
"""One record in this many is in the sample of `shortlist`."""
IS_SAMPLED = f"hashint8(record) & {SAMPLED - 1} = 0"
_BRIEFED_TYPES = ("decision", "preference")


def has_type(type: str) -> str:
    return f"position('\\x{encode_type(type).encode().hex()}' IN memory) = 1"


SQL = f"""
CREATE INDEX IF NOT EXISTS words_sampled ON words USING gin (tokens(context, body))
    WITH (gin_pending_list_limit = 64) WHERE {IS_SAMPLED};
ALTER INDEX words_sampled ALTER 1 SET STATISTICS 0;
CREATE INDEX IF NOT EXISTS records_by_project ON records (short(project)) WHERE project IS NOT NULL;

-- What a session starts with: every golden rule, and the latest decisions and preferences.
CREATE INDEX IF NOT EXISTS records_golden ON records (key) WHERE {IS_GOLDEN};
CREATE INDEX IF NOT EXISTS records_briefed ON records (key)
    WHERE {" OR ".join(map(has_type, _BRIEFED_TYPES))};
"""
