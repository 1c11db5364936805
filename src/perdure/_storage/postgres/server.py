"""What the server's catalogue and settings say about a store's safety."""

import re

from perdure._storage.postgres import graphs, schema
from perdure._storage.postgres.connections import Session

_SOUND_PGVECTOR = [0, 8, 4]
_RISKS = {
    "fsync": "so a power cut can lose acknowledged writes or damage the store",
    "full_page_writes": "so a power cut can damage the store",
    "autovacuum": "so the store grows and slows unless `perdure compact` is run",
}


def risks(session: Session) -> list[str]:
    settings = session.script(f"SELECT {', '.join(f'current_setting({name!r})' for name in _RISKS)}")[0]
    found = [
        f"The server has {name} off, {risk}. Turn it on in postgresql.conf."
        for (name, risk), setting in zip(_RISKS.items(), settings, strict=True)
        if setting == "off"
    ]
    for (version,) in session.script(schema.PGVECTOR):
        if version < _SOUND_PGVECTOR and graphs.exist(session):
            found.append(
                f"The server has pgvector {'.'.join(map(str, version))}, in which a vacuum can damage a "
                "vector index. No record is at risk. Upgrade it to 0.8.4 or later."
            )
    return found


def missing(session: Session) -> list[str]:
    """The tables and indexes that somebody has dropped."""
    present = session.script("SELECT relname FROM pg_class WHERE relnamespace = 'perdure'::regnamespace")
    return [name for name in re.findall(r"IF NOT EXISTS (\w+)", schema.TABLES) if (name,) not in present]
