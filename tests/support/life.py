"""Builders for the calendars and address books that tests use."""

import time
from contextlib import contextmanager
from datetime import date, timedelta

import pytest


def block(name, *lines):
    return "\r\n".join([f"BEGIN:{name}", *lines, f"END:{name}"])


def event(title, start, *lines, uid=None):
    """`start` is what follows DTSTART, with or without parameters."""
    start = f"DTSTART;{start}" if "=" in start else f"DTSTART:{start}"
    return block("VEVENT", f"UID:{uid or title}@calendar.example", f"SUMMARY:{title}", start, *lines)


def calendar(*blocks):
    return block("VCALENDAR", "VERSION:2.0", *blocks) + "\r\n"


def card(name, *lines):
    return block("VCARD", "VERSION:4.0", f"FN:{name}", *lines) + "\r\n"


def guest(name, email):
    return f'ATTENDEE;CN="{name}":mailto:{email}'


def day(offset):
    return f"{date.today() + timedelta(offset):%Y%m%d}"


def index(store, folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return store.index(folder, embed=False)


@contextmanager
def local_zone(name):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", name)
            time.tzset()
            yield
    finally:
        time.tzset()
