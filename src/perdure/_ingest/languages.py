"""The programming languages: which files are in each, and which have a grammar."""

# Each of these has a tree-sitter grammar of the same name.
GRAMMARS = {
    "python": "py pyi pyw",
    "javascript": "js jsx mjs cjs",
    "typescript": "ts mts cts",
    "tsx": "tsx",
    "go": "go",
    "rust": "rs",
    "java": "java",
    "c": "c",
    "cpp": "h cc cpp cxx c++ hh hpp hxx h++ tcc ipp cu cuh ino",  # C++'s grammar reads C's headers too.
    "c_sharp": "cs",
    "ruby": "rb rake gemspec",
    "bash": "sh bash zsh ksh",
    "php": "php phtml",
    "kotlin": "kt kts",
    "swift": "swift",
    "scala": "scala sbt",
    "lua": "lua",
    "elixir": "ex exs",
    "zig": "zig",
}
OTHER_LANGUAGES = {
    "rst": "rst rest",
    "code": """m mm pl pm r jl dart erl hs ml mli clj el lisp scm nim
        fs vb groovy gradle f f90 s asm pyx pxd sql graphql proto ps1 bat fish awk tcl vim vue svelte css
        scss sass less json jsonc yaml yml toml ini cfg conf xml cmake mk bzl nix tf hcl""",
}
BY_NAME = {
    **dict.fromkeys(("makefile", "dockerfile", "justfile", "cmakelists.txt", "go.mod"), "code"),
    **dict.fromkeys(("rakefile", "gemfile", "vagrantfile"), "ruby"),
    **dict.fromkeys((".bashrc", ".bash_profile", ".zshrc", ".profile"), "bash"),
}
BY_INTERPRETER = {
    **dict.fromkeys(("python", "pypy", "uv"), "python"),
    **dict.fromkeys(("sh", "bash", "dash", "zsh", "ksh"), "bash"),
    **dict.fromkeys(("node", "nodejs"), "javascript"),
    **dict.fromkeys(("deno", "bun"), "typescript"),
    **dict.fromkeys(("lua", "luajit"), "lua"),
    **{name: name for name in ("ruby", "php", "elixir", "swift")},
}
