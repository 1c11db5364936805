"""Translates each client's hook events into what perdure should do, and perdure's answer back.

Clients run each other's hooks (Cursor and VS Code read Claude Code's settings), so only the event itself
can tell who is asking. A hook imports this module for every tool call, so it imports next to nothing.
"""

import os
import re

_PROMPT_CHARACTERS = 4000
_COMMAND_CHARACTERS = 2000
_ERROR_CHARACTERS = 8000
_FILES_PER_EDIT = 8

_PROMPTS = {"userpromptsubmit", "beforesubmitprompt", "beforeagent"}
_TOOL_RESULTS = {"posttooluse", "posttoolusefailure", "aftertool"}
_STOPS = {"stop", "afteragent", "afteragentresponse", "precompact", "precompress"}
_ENDS = {"sessionend", "subagentstop"}
_SHELL_TOOLS = {"bash", "shell", "run_shell_command", "run_in_terminal"}
_EDIT_TOOLS = {"edit", "multiedit", "notebookedit", "write", "write_file", "replace", "apply_patch"}

_PATCHED_FILE = r"(?m)^\*\*\* (?:Update File|Add File|Delete File|Move to): (.+)$"
# Gemini CLI names the exit code only if it is not 0.
_GEMINI_FAILURE = r"(?sm)^Output: (.*)\nExit Code: -?\d+$"
# For a client that reports no exit code. A line must start like an error, not merely mention one.
_ERROR_LINE = (
    r"(?m)^(?:Traceback \(most|(?:FAIL|FAILED|ERROR|FATAL|E  )\b|npm (?:ERR!|error)|make.{0,12}: \*\*\*"
    r"|[\w.]{0,80}(?:Error|Exception)(?: \[\w+\])?: |(?:\S{1,200}: )?(?:error|fatal|panic)(?:\[\w+\]| \w+)?: "
    r"|.{1,200}: (?:(?:command )?not found|No such file or directory|Permission denied)$)"
)


class Event:
    def __init__(self, written: object) -> None:
        if not isinstance(written, dict) or not isinstance(written.get("hook_event_name"), str):
            raise ValueError("An event was dropped: it was not a whole JSON object with hook_event_name.")
        self._fields: dict[str, object] = written
        self._name = self._get("hook_event_name").lower()
        self._is_cursor = "cursor_version" in written or "conversation_id" in written
        roots = written.get("workspace_roots")
        root = _read_text(roots[0] if isinstance(roots, list) and roots else None)
        self.folder = root or self._get("cwd") or os.environ.get("CLAUDE_PROJECT_DIR") or os.getcwd()
        self.session = self._get("session_id", "conversation_id")
        self.is_start = self._name in ("sessionstart", "subagentstart")
        self.is_about_tool = self._name in _TOOL_RESULTS

    def find_transcript(self) -> str | None:
        """The transcript to capture now, if any."""
        path = os.path.expanduser(self._get("agent_transcript_path", "transcript_path"))
        # A session or subagent that ends before anything was said has no transcript, and that is no failure.
        is_due = self._name in _STOPS or (self._name in _ENDS and os.path.exists(path))
        return os.path.abspath(path) if path and is_due else None

    def list_questions(self) -> list[dict[str, object]]:
        """The arguments of each call to `build_context` that the event needs."""
        common = {"prompt": None, "folder": self.folder, "session": self.session}
        return [common | question for question in self._list_questions()]

    def format_answer(self, context: str) -> dict[str, object]:
        if self._is_cursor and self._name in _PROMPTS:
            return {"continue": True}
        if not context:
            return {}
        if self._is_cursor:
            return {"additional_context": context}
        name = self._get("hook_event_name")
        return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": context}}

    def _list_questions(self) -> list[dict[str, object]]:
        if self._name == "sessionstart":
            # Setup registers the MCP server together with the hooks.
            return [{"event": "compact" if self._get("source") == "compact" else "start", "has_tools": True}]
        if self.is_about_tool:
            return self._list_tool_questions()
        if self._is_cursor:  # It takes no context with a prompt, nor for a subagent.
            return []
        if self._name == "subagentstart":
            return [{"event": "subagent"}]
        if self._name in _PROMPTS:
            return [{"event": "prompt", "prompt": _strip_context(self._get("prompt"))[:_PROMPT_CHARACTERS]}]
        return []

    def _list_tool_questions(self) -> list[dict[str, object]]:
        tool, given = self._get("tool_name").lower(), self._fields.get("tool_input")
        if not isinstance(given, dict):
            return []
        if tool in _SHELL_TOOLS and (error := self._find_error()):
            command = _read_text(given.get("command"))[:_COMMAND_CHARACTERS]
            return [{"event": "failure", "command": command, "error": _shorten(error)}]
        if tool in _EDIT_TOOLS and self._name != "posttoolusefailure":
            base = self._get("cwd") or self.folder
            paths = dict.fromkeys(os.path.abspath(os.path.join(base, name)) for name in _list_files(given))
            return [{"event": "edit", "path": path} for path in list(paths)[:_FILES_PER_EDIT]]
        return []

    def _find_error(self) -> str:
        """The output of a command that failed. Empty if it succeeded, or if the user stopped it."""
        if self._name == "posttoolusefailure":
            was_stopped = self._fields.get("is_interrupt") or self._get("failure_type") == "permission_denied"
            error = "" if was_stopped else self._get("error", "error_message")
            return re.sub(r"\AExit code -?\d+\n", "", error)
        response = self._fields.get("tool_response")
        if isinstance(response, dict):
            failed = re.search(_GEMINI_FAILURE, _shorten(_read_text(response.get("llmContent"))))
            return failed[1] if failed else ""
        output = _shorten(_read_text(response))  # Codex gives the output alone.
        return output if re.search(_ERROR_LINE, output) else ""

    def _get(self, *names: str) -> str:
        return next((text for name in names if (text := _read_text(self._fields.get(name)))), "")


def _list_files(given: dict[str, object]) -> list[str]:
    if named := _read_text(given.get("file_path") or given.get("filePath") or given.get("notebook_path")):
        return [named]
    patch = _read_text(given.get("command") or given.get("patchText"))
    return [name.strip() for name in re.findall(_PATCHED_FILE, patch)]


def _strip_context(prompt: str) -> str:
    """Without a terminal, Gemini CLI puts the context of the session's start in front of the prompt."""
    if prompt.startswith("<hook_context>"):
        return prompt.rpartition("</hook_context>")[2].lstrip()
    return prompt


def _shorten(output: str) -> str:
    """Keep both ends: compilers name the cause first, and test runners last."""
    if len(output) <= _ERROR_CHARACTERS:
        return output
    half = _ERROR_CHARACTERS // 2 - 1
    return f"{output[:half]}\n{output[-half:]}"


def _read_text(value: object) -> str:
    """Read a string field. Replace the lone surrogates that a client leaves when it truncates text."""
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""
