"""How to point each real agent at the stand-in, run it without a terminal, and name its tools."""

import json
import subprocess

import pytest

from tests.clients.machine import KEY, PROGRAMS, URL


class Agent:
    name = program = ""
    resume = ("--continue",)

    def __init__(self, machine):
        self.machine, self.path = machine, PROGRAMS / self.program
        if not self.path.exists():
            pytest.skip(f"{self.program} is not installed for the tests. Run tests/clients/install")
        self.variables = self.configure()

    def accept_setup(self):
        """Do what `perdure setup` tells the user to do next."""

    def ask(self, prompt, scripts, *options):
        return self.machine.converse([self.path, *self.arguments(prompt, options)], self.variables, scripts)


class Claude(Agent):
    name, program = "claude-code", "claude"

    def configure(self):
        return {
            "ANTHROPIC_BASE_URL": URL,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
        }

    def arguments(self, prompt, options):
        return [
            *options,
            "-p",
            prompt,
            "--permission-mode",
            "default",
            "--allowedTools",
            "Bash Write Agent mcp__perdure",
        ]

    def use(self, tool, **arguments):
        return [f"mcp__perdure__{tool}", arguments]

    def run(self, command):
        return ["Bash", {"command": command}]

    def write(self, path, text):
        return ["Write", {"file_path": str(path), "content": text}]

    def delegate(self, prompt):
        task = {"description": "Look around", "prompt": prompt, "subagent_type": "general-purpose"}
        return [["Agent", task | {"run_in_background": False}]]


class Codex(Agent):
    name = program = "codex"
    resume = ("resume", "--last")

    def configure(self):
        settings = f"""\
model_provider = "mock"
check_for_update_on_startup = false
sandbox_mode = "workspace-write"
[analytics]
enabled = false
[model_providers.mock]
name = "mock"
base_url = "{URL}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"
[projects.{json.dumps(str(self.machine.project))}]
trust_level = "trusted"
"""
        self.machine.write(".codex/config.toml", settings)
        return {"MOCK_KEY": KEY}

    def accept_setup(self):
        """Trust the hooks through Codex's app server, which saves their hashes as `/hooks` does."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with self.machine.start([self.path, "app-server"], self.variables, **pipes) as server:

            def call(method, **params):
                print(
                    json.dumps({"id": method, "method": method, "params": params}),
                    file=server.stdin,
                    flush=True,
                )
                reply = next(reply for reply in map(json.loads, server.stdout) if reply.get("id") == method)
                assert "result" in reply, reply
                return reply["result"]

            call("initialize", clientInfo={"name": "test", "version": "1"})
            [found] = call("hooks/list", cwds=[str(self.machine.project)])["data"]
            assert found["hooks"] and not found["warnings"] and not found["errors"], found
            state = {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in found["hooks"]}
            call(
                "config/batchWrite",
                edits=[{"keyPath": "hooks.state", "value": state, "mergeStrategy": "upsert"}],
            )

    def arguments(self, prompt, options):
        return ["exec", *options, prompt]

    def use(self, tool, **arguments):
        return self._call(f"mcp__perdure__{tool}", arguments)

    def run(self, command):
        return self._call("exec_command", {"cmd": command})

    def write(self, path, text):
        return self._call(
            "apply_patch", f"*** Begin Patch\n*** Add File: {path.name}\n+{text}\n*** End Patch"
        )

    def delegate(self, prompt):
        task = {"task_name": "look", "message": prompt, "fork_turns": "none"}
        return [["collaboration.spawn_agent", task], ["collaboration.wait_agent", {"timeout_ms": 60_000}]]

    def _call(self, tool, argument):
        return ["exec", f"text(await tools.{tool}({json.dumps(argument)}))"]


class Gemini(Agent):
    name = program = "gemini"
    resume = ("--resume", "latest")

    def configure(self):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False},
        }
        self.machine.write(".gemini/settings.json", settings)
        self.machine.write(".gemini/trustedFolders.json", {str(self.machine.project): "TRUST_FOLDER"})
        return {"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_CLI_NO_RELAUNCH": "true"}

    def arguments(self, prompt, options):
        tools = "mcp_perdure_search,mcp_perdure_remember,run_shell_command,write_file"
        return ["-m", "gemini-2.5-pro", "--allowed-tools", tools, "-p", prompt, *options]

    def use(self, tool, **arguments):
        return [f"mcp_perdure_{tool}", arguments]

    def run(self, command):
        return ["run_shell_command", {"command": command}]

    def write(self, path, text):
        return ["write_file", {"file_path": str(path), "content": text}]


class Opencode(Agent):
    name = program = "opencode"

    def configure(self):
        options = {"baseURL": f"{URL}/v1", "apiKey": KEY}
        model = {"limit": {"context": 200_000, "output": 8000}}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": model}}
        settings = {
            "autoupdate": False,
            "share": "disabled",
            "model": "mock/m",
            "provider": {"mock": provider},
        }
        self.machine.write(".config/opencode/opencode.json", settings)
        # Before it loads any plugin, opencode tries to download its plugin library. perdure's needs none.
        return {
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "npm_config_offline": "true",
        }

    def arguments(self, prompt, options):
        return ["run", *options, prompt]

    def use(self, tool, **arguments):
        return [f"perdure_{tool}", arguments]

    def run(self, command):
        return ["bash", {"command": command, "description": "Run it"}]

    def write(self, path, text):
        return ["write", {"filePath": str(path), "content": text}]

    def delegate(self, prompt):
        return [["task", {"description": "Look around", "prompt": prompt, "subagent_type": "general"}]]
