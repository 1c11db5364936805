"""What perdure refuses, and how long it waits. docs/limits.md gives the same numbers to users."""

MB = 1024 * 1024

# A record. The longest novels are about 4 million characters.
TEXT_CHARACTERS = 16 * MB
METADATA_CHARACTERS = 1 * MB
METADATA_DEPTH = 32
NAME_CHARACTERS = 4096  # An id, title, tag or source. A file's id is its path, and this is PATH_MAX.
TAGS = 1000
SECTIONS = 100_000  # Each is a passage, and millions of tiny ones would hold the write lock for a minute.
DIMENSIONS = 16_000  # The most that pgvector holds.
IMPORT_LINE_BYTES = 128 * MB  # The longest record, with every character escaped.

# A file. Larger text files are logs and dumps; documents are large because of their pictures.
TEXT_FILE_BYTES = 4 * MB
DOCUMENT_FILE_BYTES = 200 * MB
# What a parser may spend on one PDF or office file.
PARSER_CPU_SECONDS = 60.0
PARSER_MEMORY_BYTES = 2048 * MB
MESSAGE_BYTES = 64 * MB  # Mail servers refuse much smaller ones. A mailbox has no limit.

# A search.
QUERY_CHARACTERS = 10_000
HITS = 10_000
FILTER_DEPTH = 32
FILTER_CONDITIONS = 500
FILTER_VALUES = 100_000
FILTER_TAGS = 100

# The write lock is normally held for milliseconds, so a wait this long means that its holder is frozen.
WRITE_WAIT_SECONDS = 30.0

# Long jobs commit after this many records or characters, so that other writers wait a fraction of a second.
BATCH_RECORDS = 2000
BATCH_CHARACTERS = 1 * MB

# What `undo` can bring back.
UNDO_DAYS = 30
UNDO_VERSIONS = 10
