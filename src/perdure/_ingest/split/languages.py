"""Which language a file is in. This loads on every write, so it imports nothing heavy."""

from perdure._ingest.names import extension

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
}
_OTHERS = {
    "markdown": "md markdown mdx mdc mdown mkd qmd rmd",
    "rst": "rst rest",
    "html": "html htm xhtml",
    "pdf": "pdf",
    "docx": "docx",
    "code": """kt kts scala swift m mm php pl pm lua r jl dart ex exs erl hs ml mli clj el lisp scm zig nim
        fs vb groovy gradle f f90 s asm pyx pxd sql graphql proto ps1 bat fish awk tcl vim vue svelte css
        scss sass less json jsonc yaml yml toml ini cfg conf xml cmake mk bzl nix tf hcl""",
}
_BY_EXTENSION = {ending: name for name, endings in (GRAMMARS | _OTHERS).items() for ending in endings.split()}
_BY_NAME = {
    **dict.fromkeys(("makefile", "dockerfile", "justfile", "cmakelists.txt", "go.mod"), "code"),
    **dict.fromkeys(("rakefile", "gemfile", "vagrantfile"), "ruby"),
    **dict.fromkeys((".bashrc", ".bash_profile", ".zshrc", ".profile"), "bash"),
}
_BY_INTERPRETER = {
    **dict.fromkeys(("python", "pypy", "uv"), "python"),
    **dict.fromkeys(("sh", "bash", "dash", "zsh", "ksh"), "bash"),
    **dict.fromkeys(("node", "nodejs"), "javascript"),
    **dict.fromkeys(("deno", "bun"), "typescript"),
    "ruby": "ruby",
}


def language(path: str, text: str = "") -> str:
    """A key of GRAMMARS, "code" for other code, the name of a document format, or else "text"."""
    if known := _BY_NAME.get(path.rpartition("/")[2].lower()) or _BY_EXTENSION.get(extension(path)):
        return known
    if not text.startswith("#!"):
        return "text"
    for word in text[2:200].partition("\n")[0].split():
        if known := _BY_INTERPRETER.get(word.rpartition("/")[2].rstrip("0123456789.")):
            return known
    return "code"


def is_code(name: str) -> bool:
    return name == "code" or name in GRAMMARS
