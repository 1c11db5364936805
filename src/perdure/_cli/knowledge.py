"""`perdure ask`, `agenda`, `people` and `brief`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from datetime import timedelta
from itertools import groupby
from typing import TYPE_CHECKING

import perdure
from perdure._cli import options, output
from perdure._ext.personal.series import Event
from perdure._store import Store

if TYPE_CHECKING:
    from perdure._ext.answers.asking import Step
    from perdure._ext.personal.results import Mention


def ask_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "question", nargs="+", metavar="QUESTION", help="in plain words; dates in it steer the search"
    )
    parser.add_argument(
        "--conversation",
        metavar="NAME",
        help="keep the exchange under this name, and follow on from its last",
    )
    options.add_filters(parser)
    parser.epilog = """\
With llm_url in the store's config.toml, that server writes the answer. Without it, sources are quoted.

examples:
  perdure ask "what did I agree with my landlord in March?" --conversation flat
  perdure ask "when is he coming?" --conversation flat"""


def ask_command(arguments: Namespace) -> None:
    question = " ".join(arguments.question)
    scope = {"collection": arguments.collection, "conversation": arguments.conversation}
    with Store(arguments.store) as store:
        if arguments.json:
            answer = store.ask(question, **scope, **options.filters(arguments))
            _warn(answer.notices)
            output.json(answer)
        else:
            steps = store.ask_in_steps(question, **scope, **options.filters(arguments))
            _show_answer(steps if sys.stdout.isatty() else _drop_void_text(steps))
            if not store.count():
                output.empty(store.location)


def _drop_void_text(steps: "Iterable[Step]") -> "list[Step]":
    """A pipe gets only the final answer, and no text that a later step takes back."""
    from perdure._ext.answers.asking import Text, finished

    answer = finished(steps)
    return [Text(answer.answer), answer]


def _show_answer(steps: "Iterable[Step]") -> None:
    from perdure._ext.answers.asking import Failed, Text

    has_begun, said = False, ""
    for step in steps:
        if isinstance(step, Text):
            has_begun = True
            print(output.visible(step.text), end="", flush=True)
        elif isinstance(step, Failed):
            print(" […]\n\n" if has_begun else "", end="", flush=True)
            output.note(said := step.message)
        elif isinstance(step, perdure.Answer):
            print("\n" if step.sources else "")
            for number, hit in enumerate(step.sources, 1):
                place = _place(hit.id, hit.kind, hit.source, hit.lines[0] if hit.lines else 1)
                print(f"[{number}] {place}  {output.styled(hit.title or '', 'faint')}".rstrip())
            _warn(notice for notice in step.notices if notice != said)


def agenda_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("query", nargs="*", metavar="QUERY", help="only events that have all these words")
    parser.add_argument("--since", metavar="D", help="from this date on (default: today)")
    parser.add_argument("--until", metavar="D", help="before this date (default: a week later)")
    parser.add_argument(
        "--attendee", default="", metavar="NAME", help="the start of a name or an email, or an @domain"
    )
    parser.add_argument("--calendar", default="", metavar="NAME", help="only this calendar")
    parser.add_argument("--limit", type=int, metavar="N", help="only the first N")
    parser.epilog = """\
Without --since, the events that are under way are listed too.

examples:
  perdure agenda
  perdure agenda --since tomorrow --calendar work
  perdure agenda budget --attendee ana --since 2026-03 --until 2026-04"""


def agenda_command(arguments: Namespace) -> None:
    with Store(arguments.store) as store:
        agenda = store.agenda(
            arguments.since,
            arguments.until,
            query=" ".join(arguments.query),
            attendee=arguments.attendee,
            calendar=arguments.calendar,
            limit=arguments.limit,
        )
        if arguments.json:
            output.json(agenda)
        elif events := agenda.events:
            for number, (day, same) in enumerate(groupby(events, key=lambda event: event.start.date())):
                print(
                    "\n" if number else "", output.styled(f"{day:%A} {day.day} {day:%B %Y}", "place"), sep=""
                )
                for event in same:
                    print(f"  {output.styled(f'{_hours(event):<11}', 'number')}  {_what(event)}")
        elif store.count(kind="event"):
            kind = "such " if arguments.query or arguments.attendee or arguments.calendar else ""
            output.note(f"No {kind}event starts from {agenda.since:%Y-%m-%d} until {agenda.until:%Y-%m-%d}.")
        else:
            output.note("The store has no events. Export a calendar as an .ics file, and `perdure index` it.")
    _warn(agenda.notices)


def _hours(event: Event) -> str:
    if event.all_day:
        return "all day"
    return f"{event.start:%H:%M}" + (f"-{event.end:%H:%M}" if event.end > event.start else "")


def _what(event: Event) -> str:
    last = max(event.start, event.end - timedelta(seconds=1))
    names = [one.rpartition(" <")[0] or one for one in event.attendees]
    details = [
        last.date() > event.start.date() and f"until {last.day} {last:%B}",
        event.location,
        names and f"with {', '.join(names[:4])}" + (f" and {len(names) - 4} more" if len(names) > 4 else ""),
    ]
    faint = output.styled(" · ".join(str(one) for one in details if one), "faint")
    return f"{output.one_line(event.title)}  {faint}".rstrip()


def people_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("query", nargs="*", metavar="QUERY", help="part of a name, a nickname or an email")
    parser.add_argument("--limit", type=int, default=50, metavar="N", help="how many people (default: 50)")
    parser.epilog = """\
Those whom you met last come first.

examples:
  perdure people
  perdure people @example.org --json"""


def people_command(arguments: Namespace) -> None:
    with perdure.open(arguments.store) as store:
        people = store.people(" ".join(arguments.query), arguments.limit)
    if arguments.json:
        output.json({"people": people})
        return
    for person in people:
        met = f"last met {person.last_seen:%Y-%m-%d}" if person.last_seen else None
        about = " · ".join(filter(None, [*person.emails[:1], person.company, met]))
        print(f"{output.one_line(person.name)}  {output.styled(about, 'faint')}".rstrip())
    if not people:
        _warn(["Nobody was found. People come from indexed address books (.vcf, .csv) and calendars (.ics)."])
    elif len(people) == arguments.limit:
        _warn([f"These are the first {len(people):,}. --limit shows more."])


def brief_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="+", metavar="NAME", help="a name, a nickname or an email")
    parser.epilog = """\
examples:
  perdure brief Ana Silva
  perdure brief ana@example.org --json"""


def brief_command(arguments: Namespace) -> None:
    with Store(arguments.store) as store:
        briefing = store.brief(" ".join(arguments.name))
    if arguments.json:
        output.json(briefing)
        return
    person = briefing.person
    print(output.styled(person.name, "match"))
    facts = {
        "Works as" if person.position else "Works at": [
            " at ".join(filter(None, [person.position, person.company]))
        ],
        "Also": person.aliases,
        "Email": person.emails,
        "Phone": person.phones,
        "Birthday": [person.birthday or ""],
        "From": [output.place(source) for source in person.sources] or ["no card or invitation"],
    }
    for label, values in facts.items():
        if any(values):
            print(f"  {label:<9} {output.one_line(', '.join(values))}")
    sections = {
        "Next meetings": map(_meeting, briefing.next_meetings),
        "Last meetings": map(_meeting, briefing.last_meetings),
        "Open tasks": map(_mention, briefing.tasks),
        "Recent notes": map(_mention, briefing.notes),
    }
    for title, lines in sections.items():
        if text := "\n  ".join(lines):
            print(f"\n{title}\n  {text}")


def _meeting(event: Event) -> str:
    when = output.styled(f"{event.start:%Y-%m-%d} {_hours(event):<11}", "number")
    return f"{when}  {output.one_line(event.title)}  {_place(event.id, 'event', event.source, 1)}"


def _mention(mention: "Mention") -> str:
    when = output.styled(f"{mention.date.astimezone():%Y-%m-%d}", "number")
    place = _place(mention.id, mention.kind, mention.source, mention.line)
    return f"{when}  {output.one_line(mention.text)}  {place}"


def _place(id: str, kind: str, source: str | None, line: int) -> str:
    """A file and its line; an event's or a card's file; or else the id that `perdure get` takes."""
    if not source or source not in id:  # In a team's store, a machine's name stands before the path.
        return output.styled(f"{kind} {id}", "place")
    return output.styled(output.place(source) + (f":{line}" if id.endswith(source) else ""), "place")


def _warn(notices: Iterable[str]) -> None:
    sys.stdout.flush()
    for notice in notices:
        output.note(notice)
