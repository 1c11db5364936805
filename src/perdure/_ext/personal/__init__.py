"""Calendars, address books and the people in them.

`ics` and `contacts` read the files. `agenda` and `people` are the operations, and `results` has their types.
"""
