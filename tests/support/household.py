"""A made-up person's notes, code, calendar, contacts, conversation and memories, dated from today."""

import os
import time
from pathlib import Path

from tests.support.life import calendar, card, day, event, guest

INES = guest("Ines Moreau", "ines@harbour-lets.example")
TOMAS = guest("Tomas Berg", "tomas@example.org")
PRIYA = guest("Priya Nair", "priya@fernworks.example")

FLAT = """\
---
tags: [home, money]
---
# The flat on Harbour Street

Second floor, two rooms, and a balcony that gets the **morning sun**. See also [[Moving checklist]].

## Call about the lease

I agreed with my landlord, Ines Moreau, that the rent stays at 1,150 until next autumn. In return I look after
the garden. She will have the boiler replaced *before the winter*.

- [x] Send the signed lease back
- [ ] Ask Ines Moreau for the spare key to the cellar
- [ ] Photograph the damp patch
  - behind the wardrobe

## Costs

| What | A month |
|---|--:|
| Rent | 1,150 |
| Heating | 85 |

> Meter readings go to [the supplier](https://energy.example/readings) on the first of the month.
"""
RENT = '''\
"""Reminders for what is due each month."""

from datetime import date, timedelta

NOTICE = timedelta(days=3)


def next_due(today: date) -> date:
    return (today.replace(day=1) + timedelta(days=32)).replace(day=1)


def remind_to_pay_rent(today: date, landlord: str) -> str | None:
    if next_due(today) - today <= NOTICE:
        return f"Pay the rent to {landlord} by {next_due(today):%d %B}."
    return None
'''
# Each with its age in days.
FILES = {
    "notes/Flat.md": (FLAT, 2),
    "notes/Garden.md": ("# Garden\n\nThe ferns want shade. Tomas Berg has a spare hive for the bees.\n", 5),
    "notes/Lisbon.md": ("# Lisbon in May\n\nTake the night train. Priya Nair knows a guest house.\n", 9),
    "notes/Sourdough.md": ("# Sourdough\n\nFeed the starter at night, and bake at 240 degrees.\n", 9),
    "notes/Taxes.md": ("# Taxes\n\nThe study counts as an office: a fifth of the rent is deductible.\n", 16),
    "code/reminders.py": (RENT, 21),
}


def populate(store, folder):
    folder = Path(folder)
    people = [
        card(
            "Ines Moreau", "EMAIL:ines@harbour-lets.example", "ORG:Harbour Lets", "TITLE:Owner", "BDAY:--0412"
        ),
        card("Tomas Berg", "EMAIL:tomas@example.org", "NICKNAME:Tom", "TEL:+44 7700 900123"),
        card("Priya Nair", "EMAIL:priya@fernworks.example", "ORG:Fernworks", "TITLE:Designer"),
    ]
    hour = "DURATION:PT1H"
    events = calendar(
        "X-WR-CALNAME:Home",
        event("Lease signing", f"{day(-12)}T100000", hour, INES),
        event("Choir", f"{day(0)}T190000", hour, "RRULE:FREQ=WEEKLY", "LOCATION:Old library", TOMAS),
        event("Boiler visit with the landlord", f"{day(2)}T093000", hour, "LOCATION:Harbour Street", INES),
        event("Design review", f"{day(2)}T140000", hour, PRIYA, TOMAS),
        event("Walking weekend", f"VALUE=DATE:{day(4)}", f"DTEND;VALUE=DATE:{day(6)}"),
    )
    for name, (text, age) in (FILES | {"people.vcf": ("".join(people), 30), "home.ics": (events, 1)}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (time.time() - age * 86400,) * 2)
    store.index(folder, embed=False)
    old = store.remember("The rent goes out on the 5th.", tags=["money"], origin="agent")
    new = store.remember("The landlord wants the rent by the 1st, by bank transfer.", supersedes=old.id)
    for _ in range(4):
        store.feedback(new.id, success=True)
    store.remember(
        "Prefers trains to flights for anything under eight hours.", type="preference", origin="agent"
    )
    store.remember("Never deploy on a Friday.", type="decision", golden=True, tags=["work"])
