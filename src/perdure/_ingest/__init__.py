"""Files become records, and records become passages. Nothing here touches the store.

`finding` lists the files under a root. `files` hands each to its reader in `documents`, `calendars` or
`contacts`; transcripts are streamed by `conversations`. `passages` cuts any record, wherever it came from.
"""
