import json
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean

import pytest

import perdure
from perdure import Record


def find(store, query, mode="keyword", **options):
    return [hit.id for hit in store.search(query, mode=mode, **options)]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_rarity_is_counted_within_the_filter(store):
    store.put(Record(f"chat{n}", "Zelda said so", collection="chat") for n in range(6))
    store.put([Record("pottery", "the pottery class", collection="chat")])
    store.put(Record(f"shop{n}", "pottery for sale") for n in range(60))
    assert find(store, "Zelda pottery")[0] == "chat0"
    assert find(store, "Zelda pottery", collection="chat")[0] == "pottery"


def test_words_elsewhere_in_a_record_lift_its_passage(store):
    store.put(
        [
            Record("first", "# One\n\namber\n\n# Two\n\ncedar"),
            Record("second", "# One\n\nbirch\n\n# Two\n\ncedar"),
            Record("both", "# One\n\namber\n\n# Two\n\nbirch"),
        ]
    )
    assert find(store, "amber birch")[0] == "both"


def test_one_long_record_does_not_fill_the_list(store):
    store.put([Record("long", "".join(f"# Part {n}\n\namber amber\n\n" for n in range(200)))])
    store.put(Record(f"short{n}", "some amber and other things") for n in range(4))
    assert len(set(find(store, "amber", limit=6))) == 5


def test_a_date_in_the_query_lifts_what_was_written_then(store):
    store.put(Record(f"m{n}", "we hiked", created=datetime(2023, n, 15, tzinfo=UTC)) for n in range(1, 13))
    assert find(store, "where did we hike in July 2023?")[0] == "m7"
    assert find(store, "the hike on 13 March 2023")[0] == "m3"
    assert find(store, "the hike on the last weekend before May 15, 2023")[0] == "m5"
    assert set(find(store, "hikes since November 2023")[:2]) == {"m11", "m12"}


def test_a_definition_comes_before_its_uses(store, notes):
    uses = "def load_user_twice():\n    return load_user(), load_user(), load_user()\n"
    write(notes, {"a.py": uses, "b.py": "def load_user():\n    return rows.first(where=name, order=age)\n"})
    store.index(notes)
    assert find(store, "load_user")[0] == str(notes / "b.py")


def test_a_file_of_code_is_found_by_its_folder_and_by_a_short_form_of_its_name(store, notes):
    write(notes, dict.fromkeys(["a.py", "auth.py", "billing/z.py"], "check(token)\n"))
    store.index(notes)
    assert find(store, "token authentication")[0] == str(notes / "auth.py")
    assert find(store, "billing token")[0] == str(notes / "billing/z.py")


def test_a_test_comes_after_what_it_tests_unless_the_query_asks_for_tests(store, notes):
    """The name of their common parent folder is ignored."""
    check = "def check():\n    assert refund(refund(order))\n"
    tests = ["tests/a.py", "test_b.py", "c.spec.js", "examples/d.py"]
    (root := notes / "examples").mkdir()
    write(
        root, dict.fromkeys(tests, check) | {"shop.py": "def close(order):\n    refund(order.sum, now())\n"}
    )
    store.index(root)
    hits = store.search("refund", mode="keyword")
    assert ["auxiliary" in hit.reasons for hit in hits] == [False, True, True, True, True]
    assert find(store, "refund tests")[-1] == str(root / "shop.py")


def test_vendored_code_comes_after_the_projects_own_unless_the_query_names_it(store, notes):
    own, copy = "src/com/example/Shop.java", "vendor/stripe/pay.go"
    write(notes, {own: "class Shop { void close() { refund(sum); } }", copy: "func a() { refund(refund()) }"})
    store.index(notes)
    hits = store.search("refund", mode="keyword")
    assert [(hit.title, "auxiliary" in hit.reasons) for hit in hits] == [
        ("Shop.java", False),
        ("pay.go", True),
    ]
    assert find(store, "refund in stripe")[0] == str(notes / copy)


def test_a_class_that_the_query_names_comes_before_a_method_that_it_names(store, notes):
    body = "        self.entries = [entry for entry in self.entries if entry.name != name]\n" * 5
    files = {
        name: f"class {outer}:\n    def {inner}(self):\n{body}\n    def other(self):\n{body}"
        for name, outer, inner in (("a.py", "Client", "cookies"), ("b.py", "Cookies", "client"))
    }
    write(notes, files)
    store.index(notes)
    named = [hit.id for hit in store.search("cookie entries", mode="keyword") if "name" in hit.reasons]
    assert set(named) == {str(notes / "b.py")}


def test_words_count_double_among_the_turns_of_conversations_only(store):
    store.put(Record(f"talk{n}", f"Ann: honey {n}?\nBob: yes", collection="talk") for n in range(3))
    store.put(Record(f"note{n}", f"Shopping: honey {n}", collection="notes") for n in range(3))
    assert {
        hit.reasons["talk"] / hit.reasons["words"] for hit in store.search("honey", collection="talk")
    } == {1}
    assert ["talk" in hit.reasons for hit in store.search("honey", collection="notes")] == [False] * 3


def test_a_typo_of_one_letter_is_corrected_except_in_a_search_by_keyword(store):
    store.put([Record("other", "the submarine"), Record("wanted", "the zeppelin")])
    for typo in ("zepelin", "zeppelni", "zeppalin", "zepppelin"):
        assert [hit.id for hit in store.search(typo) if "words" in hit.reasons] == ["wanted"]
        assert find(store, typo) == []


def test_a_warm_search_follows_the_changes_of_another_process(store, location):
    store.put(Record(str(n), f"honey {n}", project="old") for n in range(300))
    for mode in ("keyword", "semantic", "semantic"):
        assert len(find(store, "honey", mode, project="old")) == 10
        assert find(store, "honey", mode, project="new") == []
    with perdure.open(location) as other:
        other.forget(*map(str, range(2, 300)))
        other.put([Record("1", "honey 1", project="new"), Record("late", "honey bee", project="new")])
    for mode in ("keyword", "semantic", "hybrid"):
        assert find(store, "honey", mode, project="old") == ["0"]
        assert sorted(find(store, "honey", mode, project="new")) == ["1", "late"]


def test_the_reasons_add_up_to_the_score_and_the_command_shows_them(store, cli):
    store.remember("bee honey", importance=1.0)
    store.put(Record(str(n), f"# A\n\nhoney {n}\n\n# B\n\nhoney tax") for n in range(20))
    hits = store.search("honey", limit=50)
    assert [hit.score for hit in hits] == pytest.approx([sum(hit.reasons.values()) for hit in hits])
    named = {name for hit in hits for name in hit.reasons}
    assert named == {"meaning", "words", "record", "feedback", "standing", "repeat"}
    assert all(hit.reasons["meaning"] == hit.cosine for hit in hits)
    assert f"score {hits[0].score:.3f}: meaning" in cli("search", "honey", "--explain", "--limit", "50")[1]
    assert [hit["id"] for hit in cli.json("search", "honey", "--limit", "50")["hits"]] == [
        hit.id for hit in hits
    ]


@pytest.mark.real_model
def test_ranking_is_no_worse_than_it_was(store, notes):
    """Short memories, German ones and a package's code in one store."""
    import click

    labels = Path(__file__).parents[2] / "benchmarks"
    labelled = json.loads((labels / "quality.json").read_text(encoding="utf-8"))
    pairs = json.loads((labels / "memories.json").read_text()) + labelled["german"]
    asked = [(question, [store.remember(text).id]) for text, question in pairs]
    [tree] = (one for one in labelled["trees"] if one["folder"] == "click")
    files = {path.name: path.read_text() for path in Path(click.__file__).parent.glob("*.py")}
    write(notes, {name: text for name, text in files.items() if len(text) < 35_000})
    store.index(notes)
    for question, names in tree["queries"]:
        if (notes / names[0]).exists():
            asked.append((question, [str(notes / name) for name in names]))

    def mean_reciprocal_rank(mode):
        lists = ((find(store, question, mode), right) for question, right in asked)
        return fmean(next((1 / n for n, id in enumerate(ids, 1) if id in right), 0) for ids, right in lists)

    # Each floor is about two first places under what was measured.
    assert mean_reciprocal_rank("hybrid") >= 0.86
    assert mean_reciprocal_rank("keyword") >= 0.61


def test_a_broad_filter_fills_the_limit_when_all_the_nearest_fail_it(store):
    store.put(Record(f"near{n}", f"honey {n}") for n in range(100))
    store.put(Record(f"far{n}", f"honey tax tax {n}", tags=["far"]) for n in range(150))
    store.embed()
    assert [id[:3] for id in find(store, "honey", "semantic", tags=["far"])] == ["far"] * 10
    assert [id[:3] for id in find(store, "tax", "semantic", tags=["far"])] == ["far"] * 10
