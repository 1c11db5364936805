"""Import the stores of other programs, even damaged ones.

`formats` detects the format of a source and runs the right reader (`chroma`, `duckdb_reader` or `tools`) on a
temporary copy from `source_files`. Readers access SQLite through `database`, and report damage and losses to
the `job`. `run` validates the records, and `merge` writes them to the store.

Data that no reader imports is reported as lost, unless the reader lists it as an index, a log or a setting.
`Database.account` checks tables and values, and `source_files.report_unread` checks files.
"""
