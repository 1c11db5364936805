"""Everybody who is listed can be opened, with all that their card says."""

import pytest

import perdure
from tests.support.life import calendar, card, day, event, guest, index

OUTLOOK = (
    "First Name,Last Name,E-mail Address,Mobile Phone,Home Street,Home City,Notes\n"
    "Ana,Silva,ana@x.org,555 1234,1 Elm St,Porto,Has the spare key.\n"
)
GOOGLE = (
    "First Name,Last Name,Notes,Phone 1 - Label,Phone 1 - Value,Address 1 - Formatted\n"
    'Ana,Silva,Has the spare key.,Mobile,555 1234,"1 Elm St, Porto"\n'
)
REST = ("ADR:;;1 Elm St;Porto;;;", "NOTE:Has the spare key.")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("outlook.csv", OUTLOOK),
        ("google.csv", GOOGLE),
        ("apple.vcf", card("Ana Silva", "TEL;type=CELL;type=VOICE;type=pref:555 1234", *REST)),
        ("named.vcf", card("Ana Silva", "a.TEL:555 1234", "a.X-ABLabel:_$!<Mobile>!$_", *REST)),
        ("bare.vcf", card("Ana Silva", "TEL;CELL;VOICE:555 1234", *REST)),
        ("listed.vcf", card("Ana Silva", 'TEL;TYPE="voice,cell":tel:555 1234', *REST)),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_a_person_has_addresses_notes_and_labels(store, notes, name, content):
    index(store, notes, {name: content})
    [person] = store.people("silva ana")
    assert person.phone_labels == {"555 1234": "mobile"}
    assert (person.addresses, person.notes) == (["1 Elm St, Porto"], ["Has the spare key."])


def test_people_who_share_an_email_or_a_name_can_each_be_opened(store, notes):
    cards = [
        card("Ana Silva", "EMAIL:family@x.org"),
        card("Rui Costa", "EMAIL:family@x.org"),
        card("Sam Lee", "EMAIL:sam@a.org"),
        card("Sam Lee", "EMAIL:sam@b.org"),
        card("Mum", "TEL:555 0001"),
        card("Mum", "TEL:555 0002"),
    ]
    meeting = event("Tea", f"{day(-1)}T090000", "ATTENDEE:mailto:family@x.org", guest("Sam Lee", "s@c.org"))
    index(store, notes, {"all.vcf": "".join(cards), "a.ics": calendar(meeting)})
    everybody = store.people()
    assert len({person.id for person in everybody}) == len(everybody) == 8
    assert [store.brief(person.id).person for person in everybody] == everybody
    assert store.brief("Rui Costa <family@x.org>").person.name == "Rui Costa"
    with pytest.raises(perdure.InvalidInput) as refusal:
        store.brief("Mum")
    assert all(person.id in str(refusal.value) for person in store.people("Mum"))
