// Written by `perdure setup`, which also updates and removes this file.
// opencode has no command hooks, so this plugin reports its events to `perdure hook` in Claude Code's format.

import { execFile } from "node:child_process"
import { randomBytes } from "node:crypto"
import { existsSync } from "node:fs"
import { homedir } from "node:os"
import { join, resolve } from "node:path"

const COMMAND = []
const TIMEOUT_MS = 10_000
const EDIT_TOOLS = new Set(["edit", "multiedit", "write", "apply_patch"])

function findHistory() {
  const data = join(process.env.XDG_DATA_HOME || join(homedir(), ".local", "share"), "opencode")
  return [resolve(data, process.env.OPENCODE_DB || "opencode.db"), join(data, "storage")].find(existsSync)
}

// Resolves to the context for the model, or to "". A broken hook must not stop the agent.
function runHook(event, report) {
  return new Promise((done) => {
    const child = execFile(COMMAND[0], COMMAND.slice(1), { timeout: TIMEOUT_MS }, (error, answer) => {
      try {
        if (error) throw error
        done(answer ? JSON.parse(answer).hookSpecificOutput.additionalContext : "")
      } catch (failure) {
        report(`perdure's hook failed. Run \`perdure setup\` again. ${failure.message}`)
        done("")
      }
    })
    child.stdin?.on("error", () => {}) // The callback above reports the cause.
    child.stdin?.end(JSON.stringify(event))
  })
}

// Parts are sorted by id, and an id starts with its time. This one follows the given one.
const makeIdAfter = (id) => `${id.slice(0, 16)}zz${randomBytes(6).toString("hex")}`

export const Perdure = async ({ client, directory }) => {
  const started = new Set()
  const parents = new Map()
  const afterCompaction = new Map()
  const captures = new Set()

  const report = (message) =>
    client.app.log({ body: { service: "perdure", level: "error", message } }).catch(() => {})

  const fire = (name, session, fields) => {
    const event = { hook_event_name: name, session_id: parents.get(session) ?? session, cwd: directory }
    return runHook({ ...event, transcript_path: findHistory(), ...fields }, report)
  }

  return {
    async "chat.message"({ sessionID }, { message, parts }) {
      const prompt = parts.flatMap((part) => (part.type === "text" && !part.synthetic ? [part.text] : []))
      const isSubagent = parents.has(sessionID)
      const contexts = []
      if (!started.has(sessionID)) {
        started.add(sessionID)
        contexts.push(await fire(isSubagent ? "SubagentStart" : "SessionStart", sessionID))
      }
      if (!isSubagent) contexts.push(await fire("UserPromptSubmit", sessionID, { prompt: prompt.join("\n") }))
      const text = contexts.filter(Boolean).join("\n")
      if (text && parts.length) {
        const id = makeIdAfter(parts.at(-1).id)
        parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true })
      }
    },

    async "tool.execute.after"({ tool, sessionID, args }, result) {
      const call = { tool_name: tool, tool_input: args }
      let context = ""
      if (tool === "bash" && result.metadata?.exit) {
        context = await fire("PostToolUseFailure", sessionID, { ...call, error: result.output })
      } else if (EDIT_TOOLS.has(tool)) {
        context = await fire("PostToolUse", sessionID, call)
      }
      if (context) result.output += `\n\n${context}`
    },

    // After a compaction the agent may go on without a new message, so this context joins the system prompt.
    async "experimental.chat.system.transform"({ sessionID }, { system }) {
      const context = await afterCompaction.get(sessionID)
      if (context) system.push(context)
    },

    async event({ event: { type, properties } }) {
      const session = properties?.sessionID
      if ((type === "session.created" || type === "session.updated") && properties.info.parentID) {
        const { id, parentID } = properties.info
        parents.set(id, parents.get(parentID) ?? parentID)
      } else if (type === "session.compacted") {
        const context = fire("PreCompact", session).then(() => fire("SessionStart", session, { source: "compact" }))
        afterCompaction.set(session, context)
      } else if (type === "session.idle") {
        const capture = fire(parents.has(session) ? "SubagentStop" : "Stop", session)
        captures.add(capture)
        await capture
        captures.delete(capture)
      }
    },

    // opencode does not wait for `event`, and `opencode run` exits as soon as its session is idle.
    async dispose() {
      await Promise.all(captures)
    },
  }
}
