"""Snapshots, and everything that finds damage, mends it, or erases on purpose. No write loads this.

Whoever needs several locks takes them in one order: upkeep, the turn, the lock on opening.
"""
