"""The commands, by task.

A command is two functions in the module named here: `<name>_arguments` and `<name>_command`.
Only the module of the command that runs is imported.
"""

TASKS = {
    "Find": {
        "search": ("search", "find passages by word and by meaning"),
        "ask": ("knowledge", "answer a question, with sources"),
        "get": ("records", "show one record"),
        "list": ("records", "list records"),
        "ui": ("page", "open the web page, signed in"),
    },
    "Code": {
        "symbol": ("code", "show where a name is defined and who uses it"),
        "map": ("code", "list a repository's most central files and signatures"),
        "why": ("code", "show the commits and conversations behind a line"),
    },
    "Add and remove": {
        "index": ("files", "index folders and files, or update the indexed ones"),
        "roots": ("files", "list the indexed folders and files, or remove one"),
        "collections": ("records", "list the collections, or remove one"),
        "forget": ("records", "remove records or files from the store"),
        "undo": ("records", "restore a revised or forgotten record"),
    },
    "Memories": {
        "remember": ("memories", "save a memory, or revise one"),
        "feedback": ("memories", "report how acting on a memory turned out"),
        "relate": ("memories", "record that a memory supersedes, contradicts or relates to another"),
        "projects": ("records", "list the projects with their other names, or link a name to one"),
        "approve": ("memories", "approve a memory, or make it a golden rule"),
    },
    "Calendar and people": {
        "agenda": ("knowledge", "list the events of your calendars"),
        "people": ("knowledge", "list the people of your address books and calendars"),
        "brief": ("knowledge", "show a person's details, meetings, notes and tasks"),
    },
    "Agents": {
        "setup": ("agents", "connect the coding agents on this machine to the store"),
        "sessions": ("sessions", "list the captured sessions, with the command that resumes each"),
        "recalled": ("sessions", "show what hooks have handed to agents"),
        "capture": ("agents", "pause the capture of conversations, or switch it off for a project"),
        "mcp": ("serving", "serve an agent over MCP on standard input and output"),
        "hook": ("agents", "answer a coding agent's event, on standard input"),
    },
    "Move data": {
        "export": ("transfer", "write every record as JSON Lines, Markdown or a Chroma store"),
        "import": ("transfer", "read records from JSON Lines"),
        "rescue": ("rescue", "get data out of Chroma, DuckDB or another tool, even if damaged"),
        "migrate": ("transfer", "copy the store to a team's PostgreSQL server, or back to a folder"),
        "share": ("transfer", "share a record or a subject with the team, or take it back"),
        "team": ("team", "list a team's members, or grant or revoke a role"),
    },
    "Keep it safe": {
        "status": ("maintenance", "show what the store holds, and any problems"),
        "check": ("maintenance", "check for damage, without changing anything"),
        "repair": ("maintenance", "repair a damaged store, keeping the original"),
        "backup": ("maintenance", "take a verified snapshot, without blocking writers"),
        "restore": ("maintenance", "go back to a snapshot, keeping what it replaces"),
        "compact": ("maintenance", "free the disk space of forgotten records"),
    },
    "Run it": {
        "daemon": ("serving", "start, stop or inspect the background server"),
        "serve": ("serving", "run the server in the foreground"),
        "completion": ("completion", "print the script that lets a shell complete these commands"),
    },
}
COMMANDS = {name: command for commands in TASKS.values() for name, command in commands.items()}
