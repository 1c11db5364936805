"""Snapshots, and everything that finds damage, mends it, or erases on purpose. An ordinary write loads none.

A repair runs `check`, then `rebuild`, which fills a `draft` from a snapshot and the journal, reads the
`wreck` where those fall short, leaves out what is `purged`, and swaps the draft in.

Whoever needs several locks takes them in one order: upkeep, the turn, the lock on opening.
"""
