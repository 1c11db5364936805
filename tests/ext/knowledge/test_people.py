import random
from collections import Counter
from pathlib import Path

import pytest

import perdure
from perdure._ext.personal import identities
from perdure._ext.personal import people as people_module
from tests.support.life import block, calendar, card, day, event, guest, index

EXPORTS = Path(__file__).parents[4] / "shared" / "data" / "life"
GOOGLE = (
    "First Name,Last Name,Nickname,Organization Name,Birthday,E-mail 1 - Value,Phone 1 - Value\n"
    "Zoë,Müller,Zo,Acme,--03-04,ZOE@x.org ::: zm@acme.org,555 1234\n"
)
OUTLOOK = (
    "First Name,Last Name,Nickname,Company,Birthday,E-mail Address,E-mail 2 Address,Mobile Phone\r\n"
    "Zoë,Müller,Zo,Acme,1980-03-04,zoe@x.org,zm@acme.org,555 1234\r\n"
)
DETAILS = ("NICKNAME:Zo", "ORG:Acme;Sales", "EMAIL:zoe@x.org", "item1.EMAIL;TYPE=work:zm@acme.org")
VERSION_4 = card("Zoë Müller", "N:Müller;Zoë;;;", *DETAILS, "BDAY:--0304", "TEL;VALUE=uri:tel:555 1234")
QUOTED = "N;CHARSET=ISO-8859-1;QUOTED-PRINTABLE:M=FCl=\r\nler;Zo=EB"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("google.csv", GOOGLE),
        ("saved.csv", "My contacts\n\n" + GOOGLE.replace(",", ";") + ";;;\n"),
        ("outlook.CSV", OUTLOOK.encode("cp1252")),
        ("month.csv", OUTLOOK.replace("1980-03-04", "4 Mar 1980")),
        ("new.vcf", VERSION_4),
        ("wide.vcf", VERSION_4.encode("utf-16")),
        ("folded.vcf", VERSION_4.encode().replace(b"\xc3", b"\xc3\r\n ")),
        ("old.vcf", block("vCard", "VERSION:2.1", QUOTED, *DETAILS, "BDAY:19800304", "TEL;CELL:555 1234")),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_every_kind_of_export_gives_the_same_person(store, notes, name, content):
    index(store, notes, {name: content})
    [person] = store.people()
    emails, aliases = ["zoe@x.org", "zm@acme.org"], ["Zo Müller", "Zo"]
    assert (person.name, person.emails, person.aliases) == ("Zoë Müller", emails, aliases)
    assert (person.phones, person.company, person.birthday) == (["555 1234"], "Acme", "03-04")


def test_real_exports_of_one_card_are_one_person(store):
    if not EXPORTS.exists():
        pytest.skip("the shared exports are not here")
    assert not store.index(*EXPORTS.glob("*.vcf"), embed=False).warnings
    person = store.brief("Johny").person
    assert (person.company, len(person.cards)) == ("IBM", 5)


def test_another_table_stays_text_and_a_broken_card_is_skipped_alone(store, notes):
    cards = (
        card("Ana Silva").replace("END:VCARD", "")
        + card("")
        + card("Bo Berg")
        + card("Bo Berg", "EMAIL:b@x.org")
    )
    report = index(store, notes, {"a.vcf": cards, "orders.csv": "First Name,Email,Total\nCy,cy@x.org,3\n"})
    assert [warning.partition(": ")[2] for warning in report.warnings] == [
        "the card at line 1 was skipped: it has no END:VCARD",
        "the card at line 5 was skipped: it has no name, email or phone",
    ]
    assert store.status().kinds == {"person": 2, "note": 1}


@pytest.fixture
def life(store, notes):
    ana = guest("Silva, Ana", "ana@work.org")
    files = {
        "people.vcf": card("Dr. Ana Silva", "N:Silva;Ana", "NICKNAME:Nita", "EMAIL:ana@home.org", "ORG:Acme")
        + card("Ana Costa", "EMAIL:costa@x.org")
        + card("Will Banks", "NICKNAME:Ana"),
        "work.ics": calendar(
            event("Weekly", f"{day(-15)}T090000", "RRULE:FREQ=WEEKLY", ana),
            event("Weekly", f"{day(-8)}T090000", f"RECURRENCE-ID:{day(-8)}T090000"),
            event("Kickoff", f"{day(-30)}T090000", "ORGANIZER:mailto:ANA@home.org"),
            event("Lunch with Ana Silva", f"{day(2)}T120000"),
            event("Cancelled", f"{day(3)}T120000", ana, "STATUS:CANCELLED"),
            event("Declined", f"{day(3)}T120000", ana.replace(";", ";PARTSTAT=DECLINED;")),
            event("Other", f"{day(-2)}T090000", guest("Ana", "third@x.org")),
            block("VTODO", "SUMMARY:Pay Nita"),
        ),
        "2026-01-05.md": "[[Ana Silva]]\n\n- [ ] Send Ana the plan\n- [x] Tell Ana\n- [ ] Ask Ana Costa\n",
        "mail.md": "---\ndate: 2026-02-01\n---\nHello.\nWrite to ana@work.org.\n",
        "vague.md": "Ana called. Nita Jones too. We will bank it.\n- [ ] Call Ana\n",
    }
    index(store, notes, files)
    return store


@pytest.mark.parametrize("name", ["ana silva", "Silva", "Nita", "ANA@work.org"])
def test_a_briefing_joins_the_card_the_invitations_and_the_notes(life, notes, name):
    found = life.brief(name)
    person, last = found.person, found.last_meetings
    assert (person.name, person.emails) == ("Dr. Ana Silva", ["ana@home.org", "ana@work.org"])
    assert [f"{one.start:%Y%m%d}" for one in last] == [day(-1), day(-15), day(-30)]
    assert [one.title for one in found.next_meetings] == ["Lunch with Ana Silva"] + ["Weekly"] * 4
    assert (person.meeting_count, person.mention_count, person.last_seen) == (3, 3, last[0].start)
    places = [(one.source, one.line) for one in found.notes[1:]]
    assert places == [(str(notes / "mail.md"), 5), (str(notes / "2026-01-05.md"), 1)]
    assert [one.text for one in found.tasks] == ["Pay Nita", "Send Ana the plan"]


def test_a_first_name_joins_nobody_and_an_ambiguous_name_lists_the_choices(life, cli):
    assert [one.name for one in life.people("ana")] == ["Ana", "Will Banks", "Dr. Ana Silva", "Ana Costa"]
    assert not life.brief("Will Banks").notes
    assert cli("people", "silva").out.startswith("Dr. Ana Silva  ana@home.org · Acme · last met ")
    assert [one["name"] for one in cli.json("people", "ana", "--limit", "1")["people"]] == ["Ana"]
    result = cli("brief", "Ana")
    assert result.code == 2 and "Ana Costa <costa@x.org>, Dr. Ana Silva <ana@home.org>" in result.err
    assert cli("brief", "Nobody", "Atall").code == 1
    assert "Send Ana the plan" in cli("brief", "Ana", "Silva").out
    assert cli.json("brief", "Nita Jones")["notes"][0]["title"] == "vague"


def test_people_with_one_name_stay_apart_unless_something_else_is_shared(store, notes):
    first, second = card("Jo Li", "EMAIL:a@x.org", "TEL:+44 20 7946 0000"), card("Jo Li", "EMAIL:b@x.org")
    index(store, notes, {"a.vcf": first + second + card("Jo Li", "EMAIL:c@x.org", "TEL:020 7946 0000")})
    assert sorted(one.emails for one in store.people()) == [["a@x.org", "c@x.org"], ["b@x.org"]]
    store.forget(store.brief("b@x.org").person.cards[0])
    assert len(store.people()) == 1


def test_looking_one_person_up_joins_as_reading_everybody_does(store, notes):
    chance = random.Random(3)

    def pick_person():
        return f"{chance.choice(['Al', 'Bo', 'Cy'])} {chance.choice(['', *'ABCDEFGHIJKL'])}x".removesuffix(
            " x"
        )

    emails = [f"p{chance.randrange(120)}@x.org" for _ in range(90)]
    cards = "".join(
        card(pick_person(), f"EMAIL:{email}", f"NICKNAME:{pick_person()}") for email in emails[:30]
    )
    cards += card("Di Ax", f"EMAIL:{emails[0]}") + card("Di Bx", f"EMAIL:{emails[1]}", "EMAIL:di@x.org")
    events = [
        event(f"e{n}", "20200101T100000Z", guest(pick_person(), one)) for n, one in enumerate(emails[30:])
    ]
    index(store, notes, {"a.vcf": cards, "a.ics": calendar(*events)})
    everybody = store.people(limit=1000)
    owners = Counter(email for person in everybody for email in person.emails)
    assert 10 < len(everybody) < 60 and max(owners.values()) > 1
    for person in (one for one in everybody if owners[one.emails[0]] == 1):
        alone = store.brief(person.emails[0]).person
        assert (set(alone.emails), alone.meeting_count) == (set(person.emails), person.meeting_count)


def test_a_person_stored_by_hand_is_found(store):
    store.put([perdure.Record("p", "Ida Roe", kind="person", title="Ida Roe", metadata={"emails": 7})])
    assert store.brief("Ida Roe").person.cards == ["p"]


def test_everybody_is_read_again_only_when_a_card_or_an_event_has_changed(life, location, monkeypatch):
    readings, everybody = [], identities.load_all
    monkeypatch.setattr(identities, "load_all", lambda reader: readings.append(1) or everybody(reader))
    costa = life.get(life.brief("Costa").person.cards[0])
    with perdure.open(location) as other:
        other.remember("Ana Costa likes ferns.")
        assert life.brief("Costa").person.mention_count == 2 and len(readings) == 1
        costa.title = "Ana Dias"
        other.put([costa])
        assert [one.name for one in life.people("costa@")] == ["Ana Dias"]
        other.forget(costa.id)
        assert not life.people("costa@")
        other.undo(costa.id)
        assert life.people("costa@")


def test_people_are_sorted_lazily_by_their_last_meeting(store, notes, monkeypatch):
    events = [event(f"e{n}", f"{day(-n)}T090000", guest(f"Al B{n}", f"{n}@x.org")) for n in range(3, 40)]
    events += [
        event("Soon", f"{day(5)}T090000", guest("Al B30", "30@x.org")),
        event("Yearly", f"{day(-100)}T090000", "RRULE:FREQ=YEARLY", guest("Al B31", "31@x.org")),
        event("Weekly", f"{day(-71)}T090000", "RRULE:FREQ=WEEKLY", guest("Al B32", "32@x.org")),
    ]
    index(store, notes, {"a.ics": calendar(*events), "a.vcf": card("Al Aa")})
    names = [one.name for one in store.people()]
    assert names == [f"Al B{n}" for n in (32, *range(3, 32), *range(33, 40))] + ["Al Aa"]
    asked, last = set(), people_module._find_last_meetings
    monkeypatch.setattr(
        people_module, "_find_last_meetings", lambda one, *rest: asked.add(one.name) or last(one, *rest)
    )
    assert [one.name for one in store.people(limit=2)] == names[:2] and len(asked) < 8


def test_the_last_meetings_are_the_latest_of_all_series_and_single_events(store, notes):
    ana = guest("Ana Silva", "ana@x.org")
    singles = [event(f"e{n}", f"{day(-n)}T120000", ana) for n in (2, 9, 10, 11, 12, 13)]
    series = [
        event("Weekly", f"{day(-701)}T090000", "RRULE:FREQ=WEEKLY", ana),
        event("Hourly", f"{day(-3)}T090000", "RRULE:FREQ=HOURLY;COUNT=2", ana),
        event("Yearly", f"{day(-500)}T090000", "RRULE:FREQ=YEARLY", ana),
    ]
    index(store, notes, {"a.ics": calendar(*singles, *series)})
    titles = [one.title for one in store.brief("Ana Silva").last_meetings]
    assert titles == ["Weekly", "e2", "Hourly", "Hourly", "Weekly"]


def test_two_people_who_share_an_email_stay_two(store, notes):
    cards = [card(name, "EMAIL:home@x.org") for name in ("Ana Silva", "Rui Silva", "Ana Silva Costa")]
    cards += [card(name, "EMAIL:bo@x.org") for name in ("Bo Berg", "B. Berg", "Bo Lind")]
    lunch = event("Lunch", f"{day(-1)}T120000", guest("Rui", "home@x.org"))
    index(store, notes, {"a.vcf": "".join(cards), "a.ics": calendar(lunch)})
    expected = {"Rui Silva": (1, 1), "Ana Silva": (2, 0), "Bo Berg": (2, 0), "Bo Lind": (1, 0)}
    for people in [store.brief(name).person for name in expected], store.people():
        assert {one.name: (len(one.cards), one.meeting_count) for one in people} == expected
    with pytest.raises(perdure.InvalidInput, match=r"Ana Silva.*Rui Silva"):
        store.brief("home@x.org")


@pytest.mark.parametrize("shared", ["EMAIL:office@x.org", "TEL:+44 20 7946 0000"])
@pytest.mark.parametrize(
    "names",
    [
        ("David Smith", "David Jones"),
        ("Kim Minjun", "Kim Seoyeon"),
        ("Dr. Patel", "Dr. Wong"),
        ("Mr. Smith", "Mrs. Smith"),
        ("Mrs. Smith", "John Smith"),
        ("John Smith", "John Smith Jr."),
        ("John A. Smith", "John B. Smith"),
        ("John Smith", "J. Smith", "Jane Smith"),
        ("David Smith", "David", "David Jones"),
    ],
    ids=" & ".join,
)
def test_cards_with_different_names_stay_apart_whatever_they_share(store, notes, names, shared):
    index(store, notes, {"a.vcf": "".join(card(name, shared, "NICKNAME:Doc", "ORG:Acme") for name in names)})
    assert sorted(one.name for one in store.people()) == sorted(names)


def test_a_meeting_at_a_shared_address_belongs_only_to_the_person_it_names(store, notes):
    cards = card("David Smith", "EMAIL:office@x.org") + card("David Jones", "EMAIL:office@x.org")
    guests = {"Audit": "David Jones", "Lunch": "David", "Tax": "David Smith"}
    events = [event(title, f"{day(1)}T090000", guest(name, "office@x.org")) for title, name in guests.items()]
    index(store, notes, {"a.vcf": cards, "a.ics": calendar(*events)})
    assert [one.title for one in store.brief("David Jones").next_meetings] == ["Audit"]
    assert [one.title for one in store.agenda(attendee="David Jones").events] == ["Audit"]


def test_a_task_is_found_however_often_the_person_is_mentioned(store):
    store.put(perdure.Record(f"n{number}", f"Ida Roe {number}") for number in range(1100))
    store.put([perdure.Record("todo", f"- [ ] Pay Ida Roe\n\n{'Other words. ' * 30}")])
    briefing = store.brief("Ida Roe")
    assert (briefing.person.mention_count, [one.text for one in briefing.tasks]) == (1101, ["Pay Ida Roe"])
