"""Sessions with tool calls, and a question that hooks can answer from a session or a note."""

QUESTION = "Which port does the staging database listen on?"
ANSWER = (
    "The staging database listens on port 6432, behind the pooler. I changed the settings, so that every "
    "service connects there, and the tests pass."
)
PORT_NOTES = (
    f"# Staging database\n\n{ANSWER}\n\n# Firmware\n\n"
    + "The firmware needs the clang compiler, and a long build. " * 12
)


def call(session, tool, **arguments):
    """Add a tool call that succeeds."""
    id = f"call-{session.lines}"
    session.write("assistant", [{"type": "tool_use", "id": id, "name": tool, "input": arguments}])
    session.write("user", [{"type": "tool_result", "tool_use_id": id, "content": "ok"}])


def capture(store, session):
    store.capture.read(str(session.path), session.cwd, None)
    store.learn()
