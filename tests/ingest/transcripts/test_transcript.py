import json
import random
import subprocess
import sys
import tracemalloc
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from perdure import Notice
from perdure._base.errors import InvalidInput
from perdure._ingest.transcripts import transcript
from tests.support.sessions import strip_times

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

START = datetime(2026, 3, 14, 9, tzinfo=UTC)
MB = 1024 * 1024


def at(second):
    return (START + timedelta(seconds=second)).isoformat()


def claude(second, role, content, **more):
    line = {"type": role, "uuid": f"u{second}", "sessionId": "s1", "timestamp": at(second), "cwd": "/none"}
    return line | {"message": {"role": role, "content": content}} | more


def codex(second, line, **payload):
    return {"timestamp": at(second), "type": line, "payload": payload}


def cursor_line(_, role, content):
    return {"role": role, "message": {"content": content}}


def text_block(text):
    return {"type": "text", "text": text}


def tool_block(name, **arguments):
    return {"type": "tool_use", "name": name, "input": arguments}


def jsonl(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


def chat(line, numbers):
    return [line(n, "assistant" if n % 2 else "user", [text_block(f"turn {n} é.")]) for n in numbers]


class Capture:
    """Keeps what a store would."""

    def __init__(self, path):
        self.path, self.text, self.cursor, self.skipped = path, "", None, Counter()

    def __call__(self, content=None):
        if content is not None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_bytes(content if isinstance(content, bytes) else jsonl(content))
        for session, cursor, skipped in transcript.read(self.path, self.cursor):
            self.session = session
            self.text += strip_times(self.session.text)
            self.cursor = json.loads(json.dumps(cursor))
            self.skipped.update(skipped)
        return self.text

    def numbers(self):
        return [int(line.split()[1]) for line in self.text.splitlines() if line.startswith("turn ")]


@pytest.fixture
def capture(tmp_path):
    return Capture(tmp_path / "s1.jsonl")


def test_claude_code_gives_text_and_tool_summaries(capture, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    queued = {"type": "queued_command", "commandMode": "prompt", "prompt": "And the docs."}
    text = capture(
        [
            {"type": "file-history-snapshot"},
            claude(0, "user", "<system-reminder>Be good.</system-reminder>Fix the build.", cwd=str(tmp_path)),
            claude(1, "assistant", [{"type": "thinking", "thinking": "Hm."}, text_block("Looking.")]),
            claude(
                2,
                "assistant",
                [tool_block("Bash", command="make \n all"), tool_block("Edit", file_path="a.py")],
            ),
            claude(3, "user", [{"type": "tool_result", "content": "noise"}]),
            claude(4, "attachment", None, attachment=queued),
            claude(5, "user", "Summary so far", isCompactSummary=True),
            claude(6, "user", "[Request interrupted by user for tool use]"),
            claude(7, "user", "A subagent's orders", isSidechain=True),
            {"type": "custom-title", "customTitle": "Build"},
            {"type": "ai-title", "aiTitle": "Fixing things"},
            {"type": "worktree-state", "sessionId": "s1"},
            {"type": "from-the-future", "message": {"role": "user", "content": "Hello."}},
        ]
    )
    assert text == (
        "## User\n\nFix the build.\n\n## Assistant\n\nLooking.\n\n> Bash: make all\n\n> Edit: a.py\n\n"
        "## User\n\nAnd the docs.\n\n"
    )
    session = capture.session
    assert (session.id, session.kind, session.title) == ("s1", "session", "Build")
    assert (session.project, session.source) == (str(tmp_path), str(capture.path))
    assert (session.created, session.updated) == (START, START + timedelta(seconds=4))
    assert session.metadata == {"client": "claude-code", "cwd": str(tmp_path)}
    reasons = {"bookkeeping": 4, "no words": 2, "injected": 1, "subagent's line": 1, "unknown type": 1}
    assert capture.skipped == reasons


def test_a_subagent_is_a_session_of_its_own(tmp_path):
    capture = Capture(tmp_path / "s1/subagents/agent-a7.jsonl")
    assert capture([claude(0, "user", "Find it.", isSidechain=True)]) == "## Task\n\nFind it.\n\n"
    assert transcript.read_session_id(capture.path) == capture.session.id == "s1/agent-a7"


@pytest.mark.parametrize("generation", ["old", "new"])
def test_codex_is_read_in_both_generations_and_after_compression(capture, generation):
    def event(second, who, text):
        if generation == "old":
            return codex(second, "event_msg", type=f"{who.lower()}_message", message=text)
        item = {"type": f"{who}Message", "content": [{"type": "Text", "text": text}]}
        return codex(second, "event_msg", type="item_completed", item=item)

    shell = json.dumps({"command": ["bash", "-lc", "make all"]})
    patch = "*** Begin Patch\n*** Update File: a.py\n+body\n*** End Patch"
    lines = [
        codex(0, "session_meta", id="t1", cwd="/none"),
        codex(1, "response_item", type="message", role="user", content=[text_block("Fix it.")]),
        event(1, "User", "# Open tabs\n## My request for Codex:\nFix it."),
        codex(2, "response_item", type="function_call", name="shell", arguments=shell),
        codex(3, "response_item", type="function_call", namespace="mcp__perdure", name="get", arguments="{}"),
        codex(4, "response_item", type="custom_tool_call", name="apply_patch", input=patch),
    ]
    capture(lines)
    capture.path = capture.path.with_name("archived.jsonl.zst")
    text = capture(zstd.compress(jsonl([*lines, event(5, "Agent", "Done.")])))
    assert (
        text == "## User\n\nFix it.\n\n## Assistant\n\n> shell: make all\n\n> apply_patch: a.py\n\nDone.\n\n"
    )
    assert transcript.read_session_id(capture.path) == "t1"


def test_codexs_new_metadata_lines_are_not_reported_as_a_lost_message(capture):
    lines = {"session_meta": {"id": "s1"}, "event_msg": {"type": "user_message", "message": "Hello."}}
    lines |= {"token_usage_record": {"tokens": 7}, "from_the_future": {"message": "Hello again."}}
    capture([{"type": kind, "payload": payload} for kind, payload in lines.items()])
    assert capture.skipped == {"bookkeeping": 2, "unknown type": 1}


def test_a_truncated_compressed_file_gives_what_it_has_and_says_so(capture):
    packed = zstd.compress(jsonl(chat(claude, range(5000))))
    with pytest.raises(InvalidInput, match="truncated"):
        capture(packed[: len(packed) // 2])
    assert capture.numbers()
    capture(packed)
    assert capture.numbers() == list(range(5000))


def test_cursor_finds_its_folder_from_the_path(tmp_path):
    (folder := tmp_path / "my-app.v2").mkdir()
    name = "".join(c if c.isalnum() else "-" for c in str(folder)).strip("-")
    capture = Capture(tmp_path / f".cursor/projects/{name}/agent-transcripts/c1/c1.jsonl")
    yes = cursor_line(0, "user", [text_block("<user_info>x</user_info><user_query>\nyes\n</user_query>")])
    assert capture([yes, yes]) == "## User\n\nyes\n\n" * 2
    assert (capture.session.id, capture.session.metadata["cwd"]) == ("c1", str(folder))


def test_secrets_and_perdures_own_recall_never_leave_the_reader(capture):
    secret = "plum" + "-Tree7"
    calls = [
        tool_block("mcp__perdure__remember", text="recalled"),
        tool_block("CallMcpTool", server="user-perdure", query="recalled"),
        tool_block("Bash", command="cd x && /bin/perdure --store '/a b' search recalled"),
        tool_block("Bash", command=f"DB_PASSWORD={secret} ./migrate"),
    ]
    text = capture(
        [
            claude(0, "user", f"<perdure-context>\nrecalled\n</perdure-context>Use password={secret}"),
            claude(1, "assistant", calls),
            claude(2, "user", "Go on.\n<perdure-context>\nrecalled and cut sh"),
            {"type": "custom-title", "customTitle": f"password={secret}"},
        ]
    )
    everything = f"{text} {capture.session} {capture.cursor}"
    assert secret not in everything
    assert "recalled" not in everything
    assert "> Bash: DB_PASSWORD=[masked] ./migrate\n\n## User\n\nGo on.\n\n" in text


def test_a_turn_cannot_imitate_a_heading_or_leave_a_fence_open(capture):
    text = capture([claude(0, "user", "# Plan\r\nTitle\n===\n```sh\n# comment\n## Assistant\nls\0")])
    assert text == "## User\n\n\\# Plan\nTitle\n\\===\n```sh\n# comment\n\\## Assistant\nls\n```\n\n"


@pytest.mark.filterwarnings("ignore::perdure.Notice")
@pytest.mark.parametrize("line", [claude, cursor_line])
def test_the_text_is_the_same_whenever_it_is_read(tmp_path, line):
    chance = random.Random(1)
    content = jsonl(chat(line, [*range(150), *chance.choices(range(150), k=50), 900, 801, 901]))
    at_once, bit_by_bit = Capture(tmp_path / "a/s1.jsonl"), Capture(tmp_path / "b/s1.jsonl")
    for size in [*sorted(chance.sample(range(len(content)), 60)), len(content)]:
        bit_by_bit(content[:size])
    assert bit_by_bit.text == at_once(content)
    assert len(at_once.numbers()) == (153 if line is claude else 203)
    assert len(json.dumps(bit_by_bit.cursor)) < 2000
    assert list(transcript.read(bit_by_bit.path, bit_by_bit.cursor)) == []


@pytest.mark.parametrize("line", [claude, cursor_line])
@pytest.mark.parametrize("count", [10, 300])
@pytest.mark.parametrize("change", ["end cut", "start cut", "emptied", "cut and restored", "respelt", "new"])
def test_a_rewritten_file_loses_nothing_and_repeats_nothing(capture, line, count, change):
    old, new = chat(line, range(count)), chat(line, range(count, count + 4))
    versions = {
        "end cut": [old[:-4], old[:-4] + new],
        "start cut": [old[-3:] + new],
        "emptied": [[], old + new],
        "cut and restored": [old[:-6], old[:-2], old + new],
        "respelt": [[{"extra": 1} | entry for entry in old + new]],
        "new": [new],
    }
    for version in [old, *versions[change]]:
        capture(version)
    assert capture.numbers() == list(range(count + 4))


def test_one_edited_turn_does_not_bring_the_later_ones_again(capture):
    capture(chat(cursor_line, range(8)))
    capture(chat(cursor_line, [0, 1, 20, 3, 4, 5, 6, 7, 0]))
    assert capture.numbers() == [*range(8), 20, 0]


def test_bad_lines_are_counted_and_the_rest_is_read(capture):
    odd = [
        claude(1, "user", 7),
        claude(2, "assistant", [None, {"type": "tool_use", "input": 3}], timestamp=[]),
    ]
    content = b"\xef\xbb\xbf" + jsonl(chat(claude, [0])) + b'{"type": "us\n[1]\n' + b"[" * 100_000 + b"\n"
    content += jsonl(odd) + jsonl([claude(3, "user", "odd ~")]).replace(b"~", b"\\ud83d\xff")
    assert capture(content.replace(b"\n", b"\r\n")).endswith("> Tool\n\n## User\n\nodd ?\ufffd\n\n")
    assert capture.numbers() == [0]
    assert capture.skipped == {"not JSON": 2, "unknown type": 1, "no words": 1}


def test_a_last_line_that_lacks_only_its_newline_is_read_once(capture):
    capture(jsonl(chat(claude, [0, 1])).rstrip())
    assert capture.numbers() == [0, 1]
    capture(jsonl(chat(claude, [0, 1, 2])))
    assert capture.numbers() == [0, 1, 2]


def test_huge_lines_and_turns_are_read_in_bounded_memory(capture):
    picture = {"type": "image", "source": {"data": "iVBO" * 5 * MB}}
    lines = [claude(0, "user", [picture, text_block("turn 0 é.")]), claude(1, "user", "a " * 40 * MB)]
    capture.path.write_bytes(jsonl([*lines, claude(2, "user", "b " * 300_000), *chat(claude, [3])]))
    tracemalloc.start()
    capture()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 40 * MB
    assert capture.numbers() == [0, 3]
    assert capture.skipped == {"line too long": 1, "end of a very long turn": 1}
    assert "[99,999 more characters were left out.]" in capture.text


def test_a_long_file_comes_in_batches_that_can_each_be_resumed(capture):
    capture([claude(n, "user", f"{n} " + "word " * 20_000) for n in range(12)])
    first, *rest = transcript.read(capture.path, None)
    assert rest == list(transcript.read(capture.path, first.cursor))
    assert 0 < len(first.session.text) < MB < len(capture.text)


def test_a_file_with_no_messages_is_warned_about(capture):
    with pytest.warns(Notice, match="No messages"):
        capture([codex(0, "session_meta", id="t1"), codex(1, "third_generation", text="Hello")])
    assert transcript.is_transcript(capture.path)
    with pytest.warns(Notice, match="No messages"):
        capture([{"type": "user", "text": "some other log"}])
    assert not transcript.is_transcript(capture.path)
