"""Times the agenda and a briefing against a warm search, with 20,000 events, 5,000 people and 10,000 notes.

The files are generated from a seed. The store is kept for the day, because embedding it takes minutes.
"""

import argparse
import random
import re
import statistics
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path
from pydoc_data.topics import topics

import perdure
from benchmarks import harness

EVENTS, PEOPLE, NOTES = 20_000, 5_000, 10_000
RUNS = 100
SYLLABLES = [consonant + vowel for consonant in "bdfklmnrstv" for vowel in "aeiou"]
RULES = ["WEEKLY", "WEEKLY;INTERVAL=2", "MONTHLY;BYDAY=1TU", "YEARLY", "WEEKLY;BYDAY=MO,TU,WE,TH,FR"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prepare", action="store_true", help="only build the store, or go on building it")
    prepare = parser.parse_args().prepare
    rng = random.Random(1)
    prose = " ".join(" ".join(topics.values()).split())
    sentences = sorted(set(re.findall(r"[A-Z][a-z ,]{30,90}\.", prose)))
    firsts, lasts = (["".join(rng.sample(SYLLABLES, 3)).title() for _ in range(n)] for n in (300, 1500))
    names = list(dict.fromkeys(f"{rng.choice(firsts)} {rng.choice(lasts)}" for _ in range(2 * PEOPLE)))
    names = names[:PEOPLE]
    folder = harness.CACHE / f"knowledge-{date.today()}"
    if not (folder / "store").exists():
        write_files(folder / "files", names, sentences)
    with perdure.open(folder / "store") as store:
        seconds, report = harness.timed(lambda: store.index(folder / "files", embed=False))
        harness.progress(
            f"{report.added:,} files read in {harness.duration(seconds)}: {store.status().kinds}"
        )
        store.embed()
        if not prepare:
            with perdure.open(folder / "store") as cached:
                cached.people(limit=1)
                measure(store, cached, names, sentences)


def write_files(folder: Path, names: list[str], sentences: list[str]) -> None:
    """Ten years back and three months ahead. One event in 20 is a series, and one series in 20 is endless."""
    rng = random.Random(2)
    (folder / "notes").mkdir(parents=True, exist_ok=True)

    def pick_name() -> str:
        return names[int(PEOPLE * rng.random() ** 2)]  # The first is met 70 times as often as the average.

    def make_email(name: str) -> str:
        return f"{name.lower().replace(' ', '.')}@example.org"

    def pick_day() -> date:
        return date.today() + timedelta(rng.randint(-3650, 90))

    cards = (f"BEGIN:VCARD\nVERSION:3.0\nFN:{name}\nEMAIL:{make_email(name)}\nEND:VCARD\n" for name in names)
    (folder / "people.vcf").write_text("".join(cards))
    lines = ["BEGIN:VCALENDAR"]
    for number in range(EVENTS):
        start = f"DTSTART;TZID=Europe/Berlin:{pick_day():%Y%m%d}T{rng.randint(8, 17):02}0000"
        lines += ["BEGIN:VEVENT", f"UID:{number}@calendar.example.org", start, "DURATION:PT1H"]
        lines.append(f"SUMMARY:{' '.join(rng.choice(sentences).split()[:4])}")
        guests = [pick_name() for _ in range(rng.randint(0, 3))]
        lines += [f"ATTENDEE;CN={name}:mailto:{make_email(name)}" for name in guests]
        if number % 20 == 0:
            count = f";COUNT={rng.randint(3, 30)}" if number % 400 else ""
            lines.append(f"RRULE:FREQ={rng.choice(RULES)}{count}")
        lines.append("END:VEVENT")
    (folder / "calendar.ics").write_text("\n".join([*lines, "END:VCALENDAR"]))
    for number in range(NOTES):
        text = f"Talked to {pick_name()}. {' '.join(rng.sample(sentences, 2))}\n"
        task = f"\n- [ ] Write to {pick_name()}\n" if number % 5 == 0 else ""
        (folder / "notes" / f"{pick_day()} {number}.md").write_text(text + task)


def measure(store: perdure.Store, cached: perdure.Store, names: list[str], sentences: list[str]) -> None:
    """`cached` is the same store after a call of `people`, so it holds everybody in memory."""
    rng = random.Random(3)
    operations: dict[str, Callable[[], object]] = {
        "search, hybrid": lambda: store.search(" ".join(rng.choice(sentences).split()[:6])),
        f"agenda, this week ({len(store.agenda().events)} occurrences)": store.agenda,
        "agenda, any week of the ten years": lambda: store.agenda(
            date.today() - timedelta(rng.randrange(3650))
        ),
        "brief, anybody": lambda: store.brief(rng.choice(names)),
        f"brief, the most met ({store.brief(names[0]).person.meeting_count} events)": lambda: store.brief(
            names[0]
        ),
        "brief, the most met, after `people`": lambda: cached.brief(names[0]),
    }
    store.search("load the model and the index")
    times: dict[str, list[float]] = {name: [] for name in operations}
    for _ in range(RUNS):
        for name, operation in operations.items():
            times[name].append(harness.timed(operation)[0])
    search = statistics.median(times["search, hybrid"])
    rows = [
        [name, harness.spread(one), f"{statistics.median(one) / search:.1f}"] for name, one in times.items()
    ]
    harness.print_table(
        f"Medians of {RUNS} calls in one process.", ["Operation", "Time", "Ratio to search"], rows
    )


if __name__ == "__main__":
    main()
