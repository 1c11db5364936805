"""Other programs' stores become collections and records, however damaged. Nothing here touches our store.

`formats` tells what a source is, and has its reader in `chroma`, `duck` or `tools` work on one of the private
`copies`. All of them read SQLite through `database`, and tell the `job` what is damaged or lost.
"""
