"""The columns that `_storage.rows` reads. In every query, r is a row of records and c is its collection."""

TEXT = """(SELECT group_concat(iif(seal, text, wiped()), '')
    FROM (SELECT seal, text FROM texts WHERE record = r.key ORDER BY piece))"""
VECTOR = "iif(seal, vector, wiped())"
RECORD = f"""r.id, {TEXT}, c.name, r.kind, r.title, r.tags, r.metadata, r.source, r.project, r.created,
    r.updated, (SELECT {VECTOR} FROM vectors WHERE record = r.key), r.origin, r.author, r.memory"""
HIT = "r.id, c.name, r.kind, r.title, r.source, r.tags, r.metadata, r.project, r.updated"
WITH_COLLECTION = "CROSS JOIN collections c ON c.key = r.collection"
