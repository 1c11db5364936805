import mailbox
from datetime import UTC, datetime
from email.message import EmailMessage

import pytest

from perdure._core import mail as mail_batches
from perdure._ingest.readers import mail


@pytest.fixture
def store(store):
    if store.status().machine:
        store.share("mail")
    return store


def make_message(subject, body, **headers):
    message = EmailMessage()
    defaults = {
        "From": "Zoë Adler <Zoe@example.org>",
        "To": "me@example.org",
        "Date": "3 Mar 2020 09:00 +0100",
    }
    for name, value in (defaults | headers | {"Subject": subject}).items():
        message[name.replace("_", "-")] = value
    message.set_content(body, cte="base64")
    return message


def add_to_mbox(path, *subjects):
    box = mailbox.mbox(path)
    for subject in subjects:
        box.add(make_message(subject, f"About {subject}."))
    box.close()


def list_subjects(store):
    return sorted(record.title for record in store.records(kind="mail"))


def test_a_message_has_its_sender_date_thread_and_attachments(store, notes):
    message = make_message("Re: Köln", "Agreed.", Message_ID="<c@x>", References="<a@x> <b@x>")
    message.add_attachment("The walrus lease", filename="lease.txt")
    message.add_attachment(b"PK", "application", "zip", filename="old.zip")
    (notes / "a.eml").write_bytes(bytes(message))
    [warning] = store.index(notes).warnings
    assert "old.zip in it was not read" in warning
    [hit] = store.search("walrus", mode="keyword", since="2020-03", until="2020-04")
    assert (hit.kind, hit.title, hit.heading) == ("mail", "Re: Köln", "Attachment: lease.txt")
    assert (hit.metadata["from"], hit.metadata["thread"]) == ("Zoë Adler <Zoe@example.org>", "a@x")
    assert hit.updated == datetime(2020, 3, 3, 8, tzinfo=UTC)


@pytest.mark.parametrize(
    ("subject", "body", "kept"),
    [
        ("Re: x", "Yes.\n\nOn 3 March 2020, Bo Chen\n<bo@x.org> wrote:\n> Old\n>\n> text", "Yes."),
        ("Re: x", "> One?\nYes.\n> Two?\nNo.", "Yes.\nNo."),
        ("AW: x", "Ja.\n\n________\nVon: Bo\nGesendet: Montag\nAn: Zoe\n\nAlt", "Ja."),
        ("RE: x", "Yes.\n-----Original Message-----\nOld", "Yes."),
        ("Re: x", "<p>Yes.</p><div>At 9:30, Bo wrote:</div><blockquote><p>Old</p></blockquote>", "Yes."),
        ("Fwd: x", "See.\nFrom: Bo\nSent: Monday\n\n> Kept", None),
        ("A poem", "It goes:\n> Kept", None),
    ],
)
def test_a_reply_loses_its_history_and_other_mail_stays_whole(subject, body, kept):
    message = make_message(subject, body)
    message.set_type("text/html" if body.startswith("<p>") else "text/plain")
    record, _ = mail.read_message(bytes(message))
    assert record.text.partition("\n\n")[2] == (kept or body)


def test_a_maildir_is_read_without_its_unfinished_and_deleted_messages(store, notes):
    mailbox.Maildir(notes / "box")
    for name in ("new/1.a.example.org", "cur/2.b.so:2,S", "cur/3.c:2,ST", "tmp/4.d"):
        (notes / "box" / name).write_bytes(bytes(make_message(name[4], "Hello")))
    store.index(notes)
    assert list_subjects(store) == ["1", "2"]


@pytest.mark.parametrize("name", ["a.mbox", "Inbox"])
def test_a_mailbox_is_read_again_only_where_it_grew(store, notes, monkeypatch, name):
    parsed, read_message = [], mail.read_message
    monkeypatch.setattr(mail, "read_message", lambda data: parsed.append(data) or read_message(data))
    add_to_mbox(notes / name, "amber", "birch")
    assert store.index(notes).added == 1
    add_to_mbox(notes / name, "cobalt")
    assert store.index().updated == 1
    assert store.index().unchanged == 1
    assert (len(parsed), list_subjects(store)) == (3, ["amber", "birch", "cobalt"])

    (notes / name).unlink()
    add_to_mbox(notes / name, "birch", "cobalt", "dune", "elm")
    store.index()
    assert list_subjects(store) == ["birch", "cobalt", "dune", "elm"]
    (notes / name).unlink()
    store.index()
    assert list_subjects(store) == []


def test_an_interrupted_mailbox_continues_after_its_last_batch(store, notes, monkeypatch):
    parsed, read_message = [], mail.read_message

    def read_or_stop(data):
        parsed.append(data)
        if len(parsed) == 4:
            raise KeyboardInterrupt
        return read_message(data)

    monkeypatch.setattr(mail, "read_message", read_or_stop)
    monkeypatch.setattr(mail_batches, "_BATCH_MESSAGES", 1)
    add_to_mbox(notes / "a.mbox", *"abcde")
    with pytest.raises(KeyboardInterrupt):
        store.index(notes)
    store.index()
    assert (len(parsed), list_subjects(store)) == (6, list("abcde"))


def test_a_message_that_was_half_written_is_replaced(store, notes):
    with open(notes / "a.mbox", "w") as file:
        for text in (
            "From - Tue Mar  3 09:00:00 2020\nSubject: a\nDate: 3 Mar 2020 09:00\n\nOne\n",
            "From here on\n",
        ):
            print(text, file=file, flush=True)
            store.index(notes)
    assert [record.text for record in store.records()] == ["Subject: a\n\nOne\n\nFrom here on"]


def test_a_forgotten_message_stays_out_when_its_mailbox_is_rewritten(store, notes):
    add_to_mbox(notes / "a.mbox", "amber", "birch")
    store.index(notes)
    store.purge(store.search("birch", mode="keyword")[0].id)
    (notes / "a.mbox").unlink()
    add_to_mbox(notes / "a.mbox", "birch", "cobalt")
    store.index()
    assert list_subjects(store) == ["cobalt"]


def test_a_briefing_lists_each_message_once(store, notes):
    for name in ("a.eml", "copy.eml"):
        (notes / name).write_bytes(bytes(make_message("Keys", "On Friday.", Message_ID="<a@x>")))
    (notes / "17").write_bytes(bytes(make_message("Other", "No.", From="bo@example.org")))
    store.index(notes)
    assert store.count(kind="mail") == 3
    for name in ("Zoe Adler", "zoe@example.org"):
        assert [one.text for one in store.brief(name).mail] == [
            "Zoë Adler <Zoe@example.org> | Keys | On Friday."
        ]


def test_a_forgotten_mailbox_stays_out_until_it_is_brought_back(store, notes):
    add_to_mbox(notes / "a.mbox", "amber")
    store.index(notes)
    store.forget(notes / "a.mbox")
    add_to_mbox(notes / "a.mbox", "birch")
    store.index()
    assert list_subjects(store) == []
    store.undo(notes / "a.mbox")
    store.index()
    assert list_subjects(store) == ["amber", "birch"]


@pytest.mark.postgres
def test_a_team_gets_no_mail_until_it_is_shared(store, notes):
    store.share("mail", stop=True)
    add_to_mbox(notes / "a.mbox", "amber")
    (notes / "b.eml").write_bytes(bytes(make_message("birch", "Hello")))
    assert (store.index(notes).added, store.status().private_records) == (2, 2)
    store.share("mail")
    store.index()
    assert (list_subjects(store), store.status().private_records) == (["amber", "birch"], 0)


def test_a_briefing_masks_secrets_for_an_agent(store, notes):
    secret = "ghp_" + "abcdefghijklmnopqrstuvwxyz0123456789"
    add_to_mbox(notes / "a.mbox", f"Use {secret}")
    (notes / "a.md").write_text(f"- [ ] Send Zoë Adler {secret}")
    store.index(notes)
    briefing = store.for_agent(None).brief("Zoë Adler")
    assert (len(briefing.mail), len(briefing.notes), len(briefing.tasks)) == (1, 1, 1)
    assert secret not in repr(briefing)


@pytest.mark.parametrize("end", [b"\r", b"\r\n"])
def test_a_mailbox_may_have_any_line_ends(store, notes, end):
    add_to_mbox(notes / "Inbox", "one", "two")
    (notes / "Inbox").write_bytes((notes / "Inbox").read_bytes().replace(b"\n", end))
    store.index(notes)
    assert list_subjects(store) == ["one", "two"]


def test_the_html_form_is_read_if_the_plain_one_lacks_its_words():
    message = make_message("Offer", "Please view this message in your browser.")
    message.add_alternative("<p>Your voucher is marmoset</p>", subtype="html")
    assert "marmoset" in mail.read_message(bytes(message))[0].text


def test_a_body_is_decoded_although_its_header_ends_in_a_space():
    record, _ = mail.read_message(b"Subject: a\nContent-Transfer-Encoding: base64 \n\nbWFybW9zZXQ=\n")
    assert record.text.endswith("marmoset")


@pytest.mark.parametrize(
    ("subject", "sender", "sent", "is_kept"),
    [
        ("VS: a", "Fra", "Sendt", True),
        ("İLT: a", "Kimden", "Gönderilen", True),
        ("RE: a", "Από", "Στάλθηκε", False),
    ],
)
def test_a_forward_is_told_from_a_reply_in_other_languages(subject, sender, sent, is_kept):
    message = make_message(subject, f"Hi\n\n{sender}: Bo\n{sent}: 2020\n\nmarmoset", References="<a@b>")
    assert ("marmoset" in mail.read_message(bytes(message))[0].text) == is_kept
