"""`perdure ask`, `agenda`, `people` and `brief`."""

import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from datetime import timedelta
from itertools import groupby
from typing import TYPE_CHECKING

import perdure
from perdure._base.errors import Notice
from perdure._cli import options, output
from perdure._ext.personal.series import Event
from perdure._store import Store

if TYPE_CHECKING:
    from perdure._ext.answers.asking import Step
    from perdure._ext.personal.results import Mention


def ask_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "question", nargs="+", metavar="QUESTION", help="in plain words; dates in it guide the search"
    )
    parser.add_argument(
        "--conversation",
        metavar="NAME",
        help="continue the conversation with this name, or start it",
    )
    options.add_filters(parser)
    parser.epilog = """\
With llm_url in the store's config.toml, that server writes the answer. Without it, sources are quoted.

examples:
  perdure ask "what did I agree with my landlord in March?" --conversation flat
  perdure ask "when is he coming?" --conversation flat"""


def ask_command(arguments: Namespace) -> None:
    from perdure._ext.answers import work

    question = " ".join(arguments.question)
    if arguments.project is None and work.names_this_project(question):
        arguments.project = "."
    scope = {"collection": arguments.collection, "conversation": arguments.conversation}
    with Store(arguments.store) as store:
        if arguments.json:
            answer = store.ask(question, **scope, **options.parse_filters(arguments))
            _warn(answer.notices)
            output.json(answer)
        else:
            steps = store.ask_in_steps(question, **scope, **options.parse_filters(arguments))
            _show_answer(steps if sys.stdout.isatty() else _keep_final_answer(steps))
            if not store.count():
                output.note_empty_store(store.location)


def _keep_final_answer(steps: "Iterable[Step]") -> "list[Step]":
    """Send only the final answer to a pipe, because a later step can replace earlier text."""
    from perdure._ext.answers.asking import Text

    [answer] = [step for step in steps if isinstance(step, perdure.Answer)]
    return [Text(answer.answer), answer]


def _show_answer(steps: "Iterable[Step]") -> None:
    from perdure._ext.answers.asking import Failed, Text

    has_begun, said = False, ""
    for step in steps:
        if isinstance(step, Text):
            has_begun = True
            print(output.escape(step.text), end="", flush=True)
        elif isinstance(step, Failed):
            print(" […]\n\n" if has_begun else "", end="", flush=True)
            output.note(said := step.message)
        elif isinstance(step, perdure.Answer):
            print("\n" if step.sources else "")
            for number, hit in enumerate(step.sources, 1):
                location = _format_location(hit.id, hit.kind, hit.source, hit.lines[0] if hit.lines else 1)
                print(f"[{number}] {location}  {output.colorize(hit.title or '', 'faint')}".rstrip())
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
Without --since, events in progress are listed too.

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
                    "\n" if number else "",
                    output.colorize(f"{day:%A} {day.day} {day:%B %Y}", "path"),
                    sep="",
                )
                for event in same:
                    hours = output.colorize(f"{_format_hours(event):<11}", "number")
                    print(f"  {hours}  {_format_event(event)}")
        elif store.count(kind="event"):
            kind = "such " if arguments.query or arguments.attendee or arguments.calendar else ""
            output.note(f"No {kind}event starts from {agenda.since:%Y-%m-%d} until {agenda.until:%Y-%m-%d}.")
        else:
            output.note("The store has no events. Export a calendar as an .ics file, and `perdure index` it.")
    _warn(agenda.notices)


def _format_hours(event: Event) -> str:
    if event.all_day:
        return "all day"
    return f"{event.start:%H:%M}" + (f"-{event.end:%H:%M}" if event.end > event.start else "")


def _format_event(event: Event) -> str:
    last = max(event.start, event.end - timedelta(seconds=1))
    names = [one.rpartition(" <")[0] or one for one in event.attendees]
    details = [
        last.date() > event.start.date() and f"until {last.day} {last:%B}",
        event.location,
        names and f"with {', '.join(names[:4])}" + (f" and {len(names) - 4} more" if len(names) > 4 else ""),
    ]
    faint = output.colorize(" · ".join(str(one) for one in details if one), "faint")
    return f"{output.escape_line(event.title)}  {faint}".rstrip()


def people_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("query", nargs="*", metavar="QUERY", help="part of a name, a nickname or an email")
    parser.add_argument("--limit", type=int, default=50, metavar="N", help="how many people (default: 50)")
    parser.epilog = """\
The people you met most recently come first.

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
        print(f"{output.escape_line(person.name)}  {output.colorize(about, 'faint')}".rstrip())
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
    print(output.colorize(person.name, "match"))
    facts = {
        "Works as" if person.position else "Works at": [
            " at ".join(filter(None, [person.position, person.company]))
        ],
        "Also": person.aliases,
        "Email": person.emails,
        "Phone": person.describe_phones(),
        "Address": ["; ".join(person.addresses)],
        "Note": person.notes,
        "Birthday": [person.birthday or ""],
        "From": [output.format_path(source) for source in person.sources] or ["no card or invitation"],
    }
    for label, values in facts.items():
        if any(values):
            print(f"  {label:<9} {output.escape_line(', '.join(values))}")
    sections = {
        "Next meetings": map(_format_meeting, briefing.next_meetings),
        "Last meetings": map(_format_meeting, briefing.last_meetings),
        "Open tasks": map(_format_mention, briefing.tasks),
        "Recent notes": map(_format_mention, briefing.notes),
        "Recent mail": map(_format_mention, briefing.mail),
    }
    for title, lines in sections.items():
        if text := "\n  ".join(lines):
            print(f"\n{title}\n  {text}")


def _format_meeting(event: Event) -> str:
    when = output.colorize(f"{event.start:%Y-%m-%d} {_format_hours(event):<11}", "number")
    return (
        f"{when}  {output.escape_line(event.title)}  {_format_location(event.id, 'event', event.source, 1)}"
    )


def _format_mention(mention: "Mention") -> str:
    when = output.colorize(f"{mention.date.astimezone():%Y-%m-%d}", "number")
    location = _format_location(mention.id, mention.kind, mention.source, mention.line)
    return f"{when}  {output.escape_line(mention.text)}  {location}"


def _format_location(id: str, kind: str, source: str | None, line: int) -> str:
    """Return a file and line, the file of an event or contact, or else the id for `perdure get`."""
    if not source or source not in id:  # In a team's store, the machine's name precedes the path.
        return output.colorize(f"{kind} {id}", "path")
    return output.colorize(output.format_path(source) + (f":{line}" if id.endswith(source) else ""), "path")


def _warn(notices: Iterable[str]) -> None:
    sys.stdout.flush()
    for notice in notices:
        warnings.warn(notice, Notice, stacklevel=2)
