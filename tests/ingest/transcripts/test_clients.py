import hashlib
import json
from collections import Counter
from dataclasses import replace

import pytest

from perdure._ingest.transcripts import exports, transcript
from tests.support.sessions import strip_times

PASSWORD = "plum" + "-Tree7"
TOKEN = "ghp_" + "A1b2" * 9
THREAD, ROLLOUT = (f"019f0000-0000-7000-8000-00000000000{n}" for n in (1, 2))
PATCH = "*** Begin Patch\n*** Add File: a.py\n+body\n*** Update File: b.py\n+tools.rm('x')\n*** End Patch"


def at(second):
    return f"2026-03-14T09:00:{second:02}Z"


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def capture(path, lines):
    """Read a transcript at once, and check that reading it after each line gives the same."""
    text, cursor = "", None
    for count in range(2, len(lines) + 1):
        for stretch in transcript.read(write(path, lines[:count]), cursor):
            text, cursor = text + stretch.session.text, json.loads(json.dumps(stretch.cursor))
    [stretch] = transcript.read(path)
    assert stretch.session.text == text
    return replace(stretch.session, text=strip_times(text)), Counter(stretch.skipped)


def codex_start(**more):
    return {"type": "session_meta", "payload": {"id": THREAD, "source": "cli"} | more}


@pytest.mark.parametrize(
    ("script", "summaries"),
    [
        (
            'text(await tools.exec_command({cmd: "ls \\"a b\\"", yield_time_ms: 5}))',
            ['exec_command: ls "a b"'],
        ),
        (f'tools.exec_command({{"cmd": "cat <<E\\n{TOKEN}\\nE"}})', ["exec_command: cat <<E [masked] E"]),
        (
            "await Promise.all([tools.exec_command({env: {cmd: 'no'}, cmd: `make ${it}`}),\n"
            "// it's not tools.gone()\n tools.view_image({path: 'caf\\u00e9.png'})])",
            ["exec_command: make ${it}", "view_image: café.png"],
        ),
        ("const cmd = 'git ' + 'log'; tools.exec_command({cmd})", ["exec_command: git log"]),
        ("tools.exec_command({cmd: 'cat ' + name(1, 2) + ' | wc'})", ["exec_command: cat … | wc"]),
        ("for (const cmd of ['a', 'b']) tools.exec_command({cmd})", ["exec_command: a; b"]),
        ("tools.shell({command: ['bash', '-lc', 'make']})", ["shell: make"]),
        (f"tools.apply_patch({json.dumps(PATCH)})", ["apply_patch: a.py, b.py"]),
        (f"const p = String.raw`{PATCH}`; text(await tools.apply_patch(p))", ["apply_patch: a.py, b.py"]),
        (f"tools.apply_patch({json.dumps(PATCH.splitlines())}.join('\\n'))", ["apply_patch: a.py, b.py"]),
        ("tools.apply_patch('a body without names')", ["apply_patch"]),
        ("tools.mcp__perdure__search({query: 'q'}); tools['mcp__perdure__remember']({text: 't'})", []),
        ("tools.exec_command({cmd: 'cd a\\nperdure search q'}); tools.list()", ["list"]),
        ("text(load('a body'))", ["exec"]),
        ("tools.exec_command({cmd: 'cut off", ["exec_command: cut off"]),
        pytest.param("tools.a({b: [" * 3000, ["a"] * 3000, id="deep"),
    ],
)
def test_codexs_javascript_is_read_as_the_calls_that_it_holds(tmp_path, script, summaries):
    call = {"type": "custom_tool_call", "name": "exec", "input": script}
    lines = [
        codex_start(),
        {"type": "event_msg", "payload": {"type": "agent_message", "message": "Looking."}},
        {"type": "response_item", "payload": call},
    ]
    session, _ = capture(tmp_path / "rollout.jsonl", lines)
    assert session.text == "## Assistant\n\nLooking.\n\n" + "".join(f"> {line}\n\n" for line in summaries)


@pytest.mark.parametrize(
    ("start", "internal"),
    [
        ({}, False),
        ({"source": {"subagent": {"thread_spawn": {"depth": 1}}}}, False),
        ({"source": {"subagent": "review"}}, False),
        ({"source": {"subagent": {"other": "guardian"}}}, True),
        ({"source": {"subagent": "compact"}}, True),
        ({"source": {"subagent": "memory_consolidation"}}, True),
        ({"source": {"internal": "anything"}}, True),
        ({"thread_source": "guardian_review"}, True),
    ],
)
def test_threads_that_codex_runs_for_itself_are_marked(tmp_path, start, internal):
    assert transcript.identify(write(tmp_path / "a.jsonl", [codex_start(**start)])).internal is internal


@pytest.mark.parametrize("ending", [".jsonl", ".jsonl.zst"])
@pytest.mark.parametrize(("ids", "segment"), [(THREAD, ""), (f"{THREAD}_{ROLLOUT}", ROLLOUT)])
def test_each_file_of_a_codex_thread_has_its_own_name(tmp_path, ids, segment, ending):
    facts = transcript.identify(
        write(tmp_path / f"rollout-2026-03-14T09-00-00-{ids}{ending}", [codex_start()])
    )
    assert (facts.id, facts.segment) == (THREAD, segment)


def test_a_metadata_line_is_not_reported_as_a_lost_message(tmp_path):
    hello = {"role": "user", "content": "Hello."}
    claude = [{"type": kind, "sessionId": "s", "message": hello} for kind in ("user", "api-request-blob")]
    assert capture(tmp_path / "a.jsonl", claude)[1] == {"bookkeeping": 1}
    cursor = [{"role": "user", "message": hello}, {"type": "turn_ended"}, {"role": "new", "message": hello}]
    assert capture(tmp_path / "b.jsonl", cursor)[1] == {"bookkeeping": 1, "unknown type": 1}


def gemini_start(folder="/none"):
    return {"sessionId": "g1", "projectHash": hashlib.sha256(folder.encode()).hexdigest(), "startTime": at(0)}


def gemini(second, kind, content, **more):
    return {"id": f"m{second}", "timestamp": at(second), "type": kind, "content": content} | more


CALLS = [
    {"name": "run_shell_command", "args": {"command": "make"}, "result": [{"text": "output"}]},
    {"name": "mcp_perdure_search", "args": {"query": "recalled"}},
    {"name": "search", "displayName": "search (perdure MCP Server)", "args": {"query": "recalled"}},
    {"name": "read_file", "args": {"absolute_path": "a.py"}, "resultDisplay": "output"},
]
GEMINI_MESSAGES = [
    gemini(1, "user", [{"text": f"Use password={PASSWORD}"}, {"text": "<hook_context>x</hook_context>"}]),
    gemini(2, "gemini", [{"text": "Hm.", "thought": True}, {"text": "Looking."}], toolCalls=CALLS),
    gemini(3, "user", [{"functionResponse": {"response": "output"}}, {"text": "more output"}]),
    gemini(4, "info", "An update is available."),
    gemini(5, "user", "See @a.py\n--- Content from referenced files ---\noutput"),
    gemini(6, "user", "a command's long expansion", displayContent=[{"text": "/review"}]),
]
GEMINI_TEXT = (
    "## User\n\nUse password=[masked]\n\n## Assistant\n\nLooking.\n\n> run_shell_command: make\n\n"
    "> read_file: a.py\n\n## User\n\nSee @a.py\n\n## User\n\n/review\n\n"
)


def test_gemini_gives_each_part_of_a_growing_message_once(tmp_path):
    question, answer, *rest = GEMINI_MESSAGES
    versions = [answer | {"toolCalls": CALLS[:count]} for count in (0, 0, 1, 1, 4)]
    lines = [gemini_start(), question, *versions, {"$set": {"messages": [question]}}, *rest]
    (tmp_path / ".project_root").write_text("/srv/app\n")
    session, skipped = capture(tmp_path / "chats/session-1.jsonl", [*lines, gemini(7, "new", "Hello.")])
    assert (session.id, session.text) == ("g1", GEMINI_TEXT)
    assert session.metadata == {"client": "gemini", "cwd": "/srv/app"}
    assert skipped["unknown type"] == 1


@pytest.mark.parametrize("indent", [None, 2])
def test_geminis_older_file_is_read_whole_and_its_folder_found_by_hash(tmp_path, indent):
    path = write(tmp_path / "tmp/hash/chats/session-1.json", [])
    path.write_text(json.dumps(gemini_start("/srv/app") | {"messages": GEMINI_MESSAGES}, indent=indent))
    (tmp_path / "trustedFolders.json").write_text(json.dumps({"/srv": "x", "/srv/app": "x"}))
    assert exports.is_export(path)
    [session] = exports.read(path)
    assert (strip_times(session.text), session.project) == (GEMINI_TEXT, transcript.project_of("/srv/app"))
    assert session.metadata == {"client": "gemini", "cwd": "/srv/app"}

    path.write_text(path.read_text()[:-20])
    assert exports.is_export(path)
    [problem] = exports.read(path)
    assert "truncated" in problem.reason

    # On resuming, Gemini copies the messages to a file in the newer format.
    write(path.with_suffix(".jsonl"), [gemini_start()])
    assert list(exports.read(path)) == []


def copilot(second, kind, **data):
    return {"type": kind, "id": f"e{second}", "timestamp": at(second), "data": data}


@pytest.mark.parametrize("context", [{"cwd": "/srv/app"}, {}])
def test_copilot_gives_text_and_tool_summaries(tmp_path, context):
    if not context:
        (tmp_path / "workspace.yaml").write_text("id: c1\ncwd: /srv/app\n")
    calls = [
        {"name": "bash", "arguments": {"command": "make"}},
        {"name": "perdure-search", "arguments": {"query": "recalled"}},
        {"name": "read_file", "arguments": json.dumps({"filePath": "a.py"})},
        {"name": "apply_patch", "arguments": PATCH},
    ]
    lines = [
        copilot(0, "session.start", sessionId="c1", context=context),
        copilot(1, "user.message", content=f"Use password={PASSWORD}", transformedContent="injected"),
        copilot(2, "assistant.message", content="Looking.", toolRequests=calls, reasoningText="Hm."),
        copilot(3, "tool.execution_complete", result={"content": "output"}),
        copilot(4, "assistant.message", content="A subagent's words.", parentToolCallId="t1"),
        copilot(5, "user.message", content="A skill's text.", source="skill-pdf"),
        copilot(6, "system.message", content="Be good."),
        copilot(7, "user.whisper", content="Hello."),
    ]
    session, skipped = capture(tmp_path / "events.jsonl", lines)
    assert session.text == (
        "## User\n\nUse password=[masked]\n\n## Assistant\n\nLooking.\n\n> bash: make\n\n"
        "> read_file: a.py\n\n> apply_patch: a.py, b.py\n\n"
    )
    assert (session.id, session.metadata) == ("c1", {"client": "copilot", "cwd": "/srv/app"})
    assert skipped["unknown type"] == 1
