import io
import json
import zipfile
from datetime import UTC, datetime

import pytest

from perdure._ingest.transcripts import exports
from tests.support.sessions import strip_times


def node(parent, role, text, **more):
    message = {"author": {"role": role}, "content": {"content_type": "text", "parts": [{"image": 1}, text]}}
    return {"parent": parent, "message": message | more}


def chatgpt(name="g1", question="Which café?"):
    mapping = {
        "root": {"parent": "answer", "message": None},
        "hidden": node("root", "user", "profile", metadata={"is_visually_hidden_from_conversation": True}),
        "question": node("hidden", "user", question),
        "call": node("question", "assistant", "search()", recipient="web"),
        "answer": node("call", "assistant", "The blue one.\ue200cite\ue202turn0\ue201", create_time=1.8e9),
        "abandoned": node("question", "assistant", "The red one."),
    }
    return {"id": name, "title": "Coffee", "create_time": 1.7e9, "mapping": mapping, "current_node": "answer"}


def claude(tree):
    def message(uuid, parent, sender, text):
        fields = {
            "uuid": uuid,
            "sender": sender,
            "text": "flattened",
            "created_at": f"2026-03-0{uuid}T09:00Z",
        }
        content = [{"type": "thinking", "text": "Hm."}, {"type": "text", "text": text}]
        return fields | {"content": content} | ({"parent_message_uuid": parent} if tree else {})

    messages = [message("1", "0", "human", "Which café?"), message("3", "1", "assistant", "The blue one.")]
    if tree:
        messages.append(message("2", "1", "assistant", "The red one."))
    return {"uuid": "c1", "name": "", "chat_messages": messages}


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content):
        (path := tmp_path / "export").write_bytes(content)
        assert exports.is_export(path)
        return list(exports.read(path))

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("conversation", [chatgpt(), claude(tree=True), claude(tree=False)])
def test_only_the_active_branch_is_kept(read, conversation, encoding):
    session, *_ = read(json.dumps([conversation], ensure_ascii=False, indent=1).encode(encoding))
    assert strip_times(session.text) == "## User\n\nWhich café?\n\n## Assistant\n\nThe blue one.\n\n"


def test_a_download_with_shards_is_read_as_it_is(read):
    inner = make_zip({"conversations.json": json.dumps([claude(tree=True)])})
    shards = {"x/conversations-000.json": json.dumps([chatgpt()]), "x/conversations-001.zip": inner}
    first, second, _ = read(make_zip(shards | {"user.json": "{}"}))
    assert (first.id, first.kind, first.title) == ("g1", "session", "Coffee")
    assert (first.created.timestamp(), first.updated.timestamp()) == (1.7e9, 1.8e9)
    assert (second.id, second.title, second.metadata) == ("c1", "Which café?", {"client": "claude.ai"})
    assert second.created == datetime(2026, 3, 1, 9, tzinfo=UTC)


def test_bad_conversations_and_truncation_are_reported_among_the_good(read):
    good = [chatgpt(f"g{n}", "password=" + "plum7tree " + "word " * 60_000) for n in range(5)]
    *results, _ = read(json.dumps([chatgpt(), 7, {"id": "e", "mapping": {}}, *good]).encode()[:-500])
    assert [result.id for result in (results[0], *results[3:-1])] == ["g1", "g0", "g1", "g2", "g3"]
    assert results[3].text.startswith("## User\n\npassword=[masked] word")
    assert "neither" in results[1].reason
    assert results[2].reason == "Conversation 3 has no messages."
    assert "Conversation 8 is truncated" in results[-1].reason


def test_a_zip_of_zips_is_read_and_the_rest_of_it_is_counted(read):
    inner = make_zip({"conversations-000.json": json.dumps([chatgpt()]), "file-1.png": ""})
    files = {
        "Activity/Conversations__a1-chatgpt-0001.zip": inner,
        "Activity/Files__a1.zip": "",
        "user.json": "",
    }
    session, left_out = read(make_zip(files))
    assert session.id == "g1"
    assert left_out.reason == (
        "Left out: other files in the zip (2), messages that were edited or regenerated (1)."
    )


def test_claudes_attachments_and_artifacts_are_kept(read):
    def use(name, **arguments):
        return {"type": "tool_use", "name": name, "input": arguments}

    pasted = [{"file_name": "", "extracted_content": "The lease\nends in June."}]
    blocks = [
        use("artifacts", command="create", title="Notice", content="Dear landlord."),
        use("artifacts", command="update", id="notice", old_str="Dear", new_str="Dearest"),
        use("create_file", path="a.md", file_text="Keys are returned."),
        use("web_search", query="notice period"),
        {"type": "tool_result", "content": [{"type": "text", "text": "output"}]},
        {"type": "from_the_future", "words": "Hello."},
    ]
    messages = [
        {"sender": "human", "content": [], "attachments": pasted, "files": [{"file_name": "door.png"}]},
        {"sender": "assistant", "content": blocks},
        {"sender": "human", "text": "Thanks.", "content": [{"type": "text", "text": ""}]},
    ]
    session, left_out = read(json.dumps([{"uuid": "c1", "chat_messages": messages}]).encode())
    assert session.text == (
        "## User\n\n> Attachment\n>\n> The lease\n> ends in June.\n\n> Attachment: door.png\n\n"
        "## Assistant\n\n> Document: Notice\n>\n> Dear landlord.\n\n> Document: notice\n>\n> Dearest\n\n"
        "> Document: a.md\n>\n> Keys are returned.\n\n> web_search: notice period\n\n## User\n\nThanks.\n\n"
    )
    assert left_out.reason == "Left out: attachments without text (1), parts of an unknown type (1)."


def test_chatgpts_canvas_is_kept_and_unknown_messages_are_counted(read):
    canvas = json.dumps({"name": "Notice", "content": "Dear landlord."})
    update = {"content_type": "code", "text": json.dumps({"updates": [{"replacement": "Dearest"}]})}
    mapping = {
        "a": node(None, "user", "Write it.", metadata={"attachments": [{"name": "lease.pdf"}]}),
        "b": node("a", "assistant", canvas, recipient="canmore.create_textdoc"),
        "c": node("b", "assistant", "", recipient="canmore.update_textdoc", content=update),
        "d": node("c", "assistant", "", content={"content_type": "thoughts"}),
        "e": node("d", "assistant", "", content={"content_type": "from_the_future"}),
    }
    session, left_out = read(json.dumps([{"id": "g1", "mapping": mapping}]).encode())
    assert session.text == (
        "## User\n\nWrite it.\n\n> Attachment: lease.pdf\n\n"
        "## Assistant\n\n> Document: Notice\n>\n> Dear landlord.\n\n> Document\n>\n> Dearest\n\n"
    )
    assert left_out.reason == "Left out: attachments without text (1), parts of an unknown type (1)."


def test_an_unfinished_download_is_reported(read):
    [problem] = read(make_zip({"conversations.json": json.dumps([chatgpt()])})[:-60])
    assert "Download the export again" in problem.reason


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b'[{"mapping": 1}]', pytest.param(make_zip({"word/document.xml": ""}), id="another zip")],
)
def test_other_files_are_not_recognised(tmp_path, content):
    (path := tmp_path / "conversations.json").write_bytes(content)
    assert not exports.is_export(path)
