"""Each client's events. Those of Claude Code, Codex and Gemini CLI have the shapes that these really send."""

import json
import os
import subprocess
import sys

import pytest

from perdure._agents.events import Event
from tests.support.agents import Session, hook, repository

CURSOR = {"cursor_version": "2", "conversation_id": "s", "workspace_roots": ["/app"]}
MAKE = {"command": "make"}
PATCH = "*** Begin Patch\n*** Update File: a.py\n*** Move to: b.py\n+*** Add File: no\n*** Delete File: /c\n"


def event(name, **fields):
    return {"hook_event_name": name, "session_id": "s", "cwd": "/app"} | fields


def tool(name, tool, given, **fields):
    return event(name, tool_name=tool, tool_input=given, **fields)


def codex_command(output):
    return tool("PostToolUse", "Bash", MAKE, tool_response=output)


def gemini_command(output):
    return tool("AfterTool", "run_shell_command", MAKE, tool_response={"llmContent": output})


def failure(error):
    return [{"event": "failure", "command": "make", "error": error}]


def edits(*paths):
    return [{"event": "edit", "path": path} for path in paths]


def wrap_as_gemini(*lines):
    return "\n".join(["<untrusted_context>", *lines, "Process Group PGID: 52", "</untrusted_context>"])


@pytest.mark.parametrize(
    ("written", "questions"),
    [
        (event("SessionStart", source="resume"), [{"event": "start", "has_tools": True}]),
        (event("SessionStart", source="compact"), [{"event": "compact", "has_tools": True}]),
        (event("SubagentStart", agent_id="a"), [{"event": "subagent"}]),
        (event("subagentStart", **CURSOR), []),
        (
            event("BeforeAgent", prompt="<hook_context>a</hook_context>\n\nb"),
            [{"event": "prompt", "prompt": "b"}],
        ),
        (tool("PostToolUseFailure", "Bash", MAKE, error="Exit code 3\nno rule"), failure("no rule")),
        (tool("PostToolUseFailure", "Bash", MAKE, error="stopped", is_interrupt=True), []),
        (tool("postToolUseFailure", "Shell", MAKE, error_message="no rule", **CURSOR), failure("no rule")),
        (tool("PostToolUseFailure", "Edit", {"file_path": "/app/a.py"}, error="no match"), []),
        (gemini_command(wrap_as_gemini("Output: no rule", "Exit Code: 3")), failure("no rule")),
        (gemini_command(wrap_as_gemini("Output: error: only in a log")), []),
        (tool("PostToolUse", "Bash", MAKE, tool_response={"stdout": "error: only in a log"}), []),
        (tool("PostToolUse", "Edit", {"file_path": "/app/a.py"}), edits("/app/a.py")),
        (tool("PostToolUse", "NotebookEdit", {"notebook_path": "/app/a.ipynb"}), edits("/app/a.ipynb")),
        (tool("AfterTool", "replace", {"file_path": "src/../a.py"}), edits("/app/a.py")),
        (tool("PostToolUse", "apply_patch", {"command": PATCH}), edits("/app/a.py", "/app/b.py", "/c")),
        (tool("PostToolUse", "Read", {"file_path": "/app/a.py"}), []),
        (tool("PostToolUse", "Edit", "not an object"), []),
    ],
)
def test_an_event_becomes_questions_for_recall(written, questions):
    common = {"prompt": None, "folder": "/app", "session": "s"}
    assert Event(written).list_questions() == [common | question for question in questions]


@pytest.mark.parametrize(
    ("output", "has_failed"),
    [
        ("Traceback (most recent call last):\n  File", True),
        ("..F\nFAILED tests/test_a.py::test_b", True),
        ("src/a.c:3:1: error: expected ';'", True),
        ("src/a.ts(3,1): error TS2304: Cannot find name", True),
        ("error[E0382]: use of moved value", True),
        ("/bin/bash: line 1: pnpm: command not found", True),
        ("fatal: not a git repository", True),
        ("3 passed, 0 errors", False),
        ("a.py:3:    except ValueError as error:\n    raise KeyError(name)", False),
        ("", False),
    ],
)
def test_codex_names_no_exit_code_so_its_output_decides(output, has_failed):
    assert bool(Event(codex_command(output)).list_questions()) == has_failed


def test_long_output_keeps_both_ends():
    [question] = Event(codex_command(f"first\n{'x' * 1_000_000}\nFAILED last")).list_questions()
    error = question["error"]
    assert error.startswith("first") and error.endswith("last") and len(error) <= 8000


def test_a_subagent_without_a_transcript_is_no_failure(location):
    assert hook(event("SubagentStop", agent_transcript_path="/nowhere", transcript_path=__file__)) is None
    assert not os.path.exists(location)


def list_imports(written):
    command = [sys.executable, "-X", "importtime", "-m", "perdure", "hook"]
    done = subprocess.run(command, input=json.dumps(written), capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_a_hook_with_nothing_to_do_opens_nothing(location):
    imported = list_imports(codex_command("built"))
    assert "perdure._agents.events" in imported
    assert not imported & {"perdure._store", "perdure._daemon.client"} and not os.path.exists(location)


@pytest.mark.usefixtures("patient_hooks")
def test_a_tool_event_is_answered_without_a_model_or_a_daemon(store, tmp_path):
    session = Session(tmp_path, repository(tmp_path / "app", "https://example.com/acme/app"))
    (tmp_path / "app/schema.sql").write_text("")
    store.remember(
        "After editing schema.sql, restart the worker.", type="gotcha", project="example.com/acme/app"
    )
    store.embed()
    edit = {"tool_name": "write_file", "tool_input": {"file_path": "schema.sql"}}
    answer = session.fire("AfterTool", **edit)["hookSpecificOutput"]
    assert answer["hookEventName"] == "AfterTool" and "restart the worker" in answer["additionalContext"]
    failed = {"tool_name": "Bash", "tool_input": MAKE, "error": "error: the worker is not running"}
    for written in (session.event("AfterTool", **edit), session.event("PostToolUseFailure", **failed)):
        imported = list_imports(written)
        assert "perdure._store" in imported and not imported & {"onnxruntime", "tokenizers"}
    assert not os.path.exists(f"{store.folder}/run/daemon.log")
