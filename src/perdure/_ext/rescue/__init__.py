"""Other programs' stores become collections and records, however damaged. Nothing here touches our store.

`formats` tells what a source is, and has its reader in `chroma`, `duck` or `tools` work on one of the private
`copies`. All of them read SQLite through `database`, and tell the `job` what is damaged or lost.

Whatever a reader does not take counts as left out, unless its module names it as an index, a log or a
setting: `Database.account` goes through a file's tables and values, and `inventory` through a folder's files.
"""
