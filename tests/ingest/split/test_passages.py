import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure import Record
from perdure._ingest.split.passages import split_record

SENTENCE = "The bees come back to the hive before the evening rain begins. "
NAMES = "a.md a.txt a.rst a.html a.pdf a.py a.js a.tsx a.go a.rs a.java a.c a.cpp a.cs a.rb a.sh".split()  # noqa: SIM905


def file(name, text):
    kind = "note" if name.lower().endswith(("md", "txt", "rst", "html", "pdf")) else "code"
    return Record(id=f"/{name}", source=f"/{name}", kind=kind, text=text)


def headings(record):
    return [passage.heading for passage in split_record(record)]


def assert_covers_text(record):
    """Passages are slices in order, with only blanks between them, and on the lines that they claim."""
    text, at = record.text, 0
    for passage in split_record(record):
        start = text.index(passage.text, at)
        assert passage.text.strip() and not text[at:start].strip()
        at = start + len(passage.text)
        assert passage.first_line == text.count("\n", 0, start) + 1
        assert passage.last_line == text.count("\n", 0, at - 1) + 1
        assert len(passage.text) <= 2000
    assert not text[at:].strip()


FRAGMENTS = [
    *("\n", "\n\n", "\r\n", "\f", "  ", "\u3000", "é", "😀", "\ud800", "日志" * 90, "x" * 700, SENTENCE * 6),
    *("# A\n", "## B c\n", "```\n", "---\n", "===\n", "// c\n", "@d\n", "}", "end\n", "class A {\n"),
    *("def f():\n  pass\n", "int f() {}", "fn f() {}\n", "func f() {}\n", "function f() {"),
]


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(NAMES), st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=5), max_size=40))
def test_every_character_is_in_one_passage_with_exact_lines(name, fragments):
    assert_covers_text(file(name, "".join(fragments)))


@pytest.mark.parametrize("text", [None, "", " \n\t\u3000"])
def test_blank_text_has_no_passages(text):
    assert split_record(Record(text=text)) == []


def test_markdown_is_split_at_headings_outside_fences_and_front_matter():
    text = (
        "---\n# no\na: 1\n---\n# Setup\n## Linux ##\n````sh\n```\n# no\n````\n\nC#\n--\nText\n# Use\n#tag\n"
    )
    assert [passage[1:] for passage in split_record(file("a.MD", text))] == [
        (1, 4, ""),
        (5, 10, "Setup > Linux"),
        (12, 14, "Setup > C#"),
        (15, 16, "Use"),
    ]


def test_a_record_with_no_file_is_split_as_markdown():
    text = "## Question\nWhy?\n\n## Answer\nBecause."
    assert headings(Record(text=text, kind="memory")) == ["Question", "Answer"]
    assert headings(Record(text=text, kind="session", source="/a.jsonl")) == ["Question", "Answer"]
    assert headings(Record(id="7", text=text, source="paper.pdf")) == ["Question", "Answer"]


def test_a_dialogue_is_split_every_few_turns_and_a_list_of_fields_is_not():
    talk = Record(text="".join(f"{name}: {SENTENCE}\n" for name in ["Ann", "[10:02] Bob Lee"] * 6))
    fields = Record(text="".join(f"{name}: {SENTENCE}\n" for name in "abcdefghijkl"))
    assert len(split_record(talk)) > len(split_record(fields))
    assert all(passage.text.startswith(("Ann: ", "[10:02] Bob Lee: ")) for passage in split_record(talk))
    assert_covers_text(talk)


def test_restructuredtext_levels_follow_the_order_of_underlines():
    text = (
        "=====\nGuide\n=====\n\nHi.\n\nSetup\n=====\n\nA.\n\nLinux\n~~~~~\n\nB.\n\n-----\n\nUse\n===\n\nC.\n"
    )
    assert headings(file("a.rst", text)) == ["Guide", "Guide > Setup", "Guide > Setup > Linux", "Guide > Use"]


def test_long_prose_breaks_at_paragraphs_and_then_at_sentences():
    paragraph = (SENTENCE * 4).strip()
    for passage in split_record(Record(text="\n\n".join([paragraph] * 20))):
        assert set(passage.text.split("\n\n")) == {paragraph}
    *full, _, _ = split_record(Record(text=SENTENCE * 100))
    assert full and all(700 < len(passage.text) < 1000 and passage.text.endswith(".") for passage in full)


@pytest.mark.parametrize(("unit", "tokens"), [("日", 1), ("한", 3), ("1,", 2), ("(),", 3), ("ж", 1)])
def test_dense_text_is_split_shorter_to_fit_the_window(unit, tokens):
    passages = split_record(Record(text=f"# {unit * 500}\n{unit * 2000}"))
    assert max(len(each.text + each.heading) for each in passages) / len(unit) * tokens <= 254


def body(line):
    return "".join(f"        {line.format(n=n)}\n" for n in range(11))


C_BODY = body("total = total + weigh({n});")
PLAIN_BODY = body("total = total + weigh({n})")
# Each sample has two methods or functions that are too big to share a passage, the second with a comment.
CODE = {
    "a.py": (
        "class Cache:\n    def load(self):\n%s\n    # Why\n    @traced\n    def save(self):\n%s",
        PLAIN_BODY,
    ),
    "a.jsx": ("export class Cache {\n  load() {\n%s  }\n\n  // Why\n  save = () => {\n%s  }\n}\n", C_BODY),
    "a.ts": ("class Cache<T> {\n  load(): T {\n%s  }\n\n  // Why\n  @traced\n  save() {\n%s  }\n}\n", C_BODY),
    "a.tsx": (
        "export const load = () => {\n%s return <a/>};\n\n// Why\nexport function save() {\n%s}\n",
        C_BODY,
    ),
    "a.go": (
        "package a\nfunc (c *Cache) load() {\n%s}\n\n// Why\nfunc (c Cache[K]) save() {\n%s}\n",
        PLAIN_BODY,
    ),
    "a.rs": (
        "impl<T> Cache<T> {\n  fn load() {\n%s  }\n\n  /// Why\n  #[inline]\n  fn save() {\n%s  }\n}",
        C_BODY,
    ),
    "a.java": (
        "class Cache {\n  void load() {\n%s  }\n\n  /** Why */\n  @A\n  void save() {\n%s  }\n}",
        C_BODY,
    ),
    "a.c": ("#if A\nchar *load(void) {\n%s}\n\n/* Why */\nstatic int\nsave(int a) {\n%s}\n#endif\n", C_BODY),
    "a.cpp": (
        "namespace n {\nA& Cache::load() {\n%s}\n\n// Why\ntemplate <class T>\nT Cache::save() {\n%s}}",
        C_BODY,
    ),
    "a.cs": (
        "namespace N;\nclass Cache {\n  int load() {\n%s  }\n\n  /// Why\n  [A]\n  void save() {\n%s}}",
        C_BODY,
    ),
    "a.rb": ("class Cache\n  def load\n%s  end\n\n  # Why\n  def self.save\n%s  end\nend\n", PLAIN_BODY),
    "script": (
        "#!/usr/bin/env bash\n\nload() {\n%s}\n\n# Why\nfunction save {\n%s}\n",
        body("echo total + weigh {n} + 1"),
    ),
}


@pytest.mark.parametrize("name", CODE)
def test_code_is_split_at_definitions_with_their_comments(name):
    layout, lines = CODE[name]
    record = file(name, layout % (lines, lines))
    owner = "Cache." if "Cache" in layout else ""
    *_, load, save = split_record(record)
    assert (load.heading, save.heading) == (f"{owner}load", f"{owner}save")
    assert "Why" in save.text.split("\n")[0]
    assert_covers_text(record)


@pytest.mark.parametrize("name", CODE)
def test_an_edit_in_one_function_leaves_the_other_passages_alone(name):
    layout, lines = CODE[name]

    def others(first_body):
        passages = split_record(file(name, layout % (first_body, lines)))
        return [(each.heading, each.text) for each in passages if each.heading not in ("load", "Cache.load")]

    assert others(lines) == others(lines * 2) == others(lines * 9) != []


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 40), min_size=2, max_size=6), st.integers(0, 5), st.integers(1, 40))
def test_an_edit_in_one_section_leaves_the_other_passages_alone(lengths, edited, length):
    edited %= len(lengths)

    def others():
        text = "".join(f"## {number}\n{SENTENCE * count}\n\n" for number, count in enumerate(lengths))
        return [each.text for each in split_record(Record(text=text)) if each.heading != str(edited)]

    before = others()
    lengths[edited] = length
    assert others() == before != []


def test_a_c_prototype_is_named_but_a_variable_is_not():
    assert headings(file("a.h", "char *load(int a);\nint (*hook)(void);\nstruct point origin;\n")) == ["load"]


def test_tiny_definitions_share_a_passage_that_names_them_all():
    text = "def a():\n    pass\n\nclass B:\n    def c(self):\n        pass\n"
    assert headings(file("a.py", text)) == ["a, B, B.c"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "".join(" " * depth + "if x:\n" for depth in range(600)) + " " * 600 + "'a'\n"),
        ("a.rb", "x = <<" + "E" * 1019 + "\nx\n"),
        ("a.sh", "<<E\n" * 20_000),
        ("a.js", "[" * 20_000 + "]" * 20_000),
        ("a.js", "function f() {\n" * 3000 + "}\n" * 3000),
        ("a.c", "int f(){} " * 5000),
        ("a.java", "a<" * 5000),
        ("a.md", "# " + " " * 100_000 + "a\n" + "`" * 100_000),
    ],
    ids=range(8),
)
def test_text_that_is_hard_to_parse_is_still_split(name, text):
    assert_covers_text(file(name, text))


def test_splitting_a_memory_loads_no_parser():
    script = (
        "import sys, perdure; from perdure._ingest.split.passages import split_record;"
        "split_record(perdure.Record(text='# A\\nb')); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"tree_sitter", "yaml", "pypdfium2", "re2", "chardet"} & set(loaded.split())
