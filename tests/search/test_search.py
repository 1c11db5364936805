import shutil
from pathlib import Path

import pytest

import perdure
from perdure import Record
from perdure._base.filters import Filter
from perdure._core import retrieval
from perdure._search import excerpt, ranking
from tests.support.hub import Hub, tiny_model, write_model


def find(store, query, mode="keyword", **options):
    return [hit.id for hit in store.search(query, mode=mode, **options)]


def put(store, **texts):
    store.put(Record(id, text) for id, text in texts.items())


TERMS = ["src/io/cache.py", "@acme/widgets", "OPS-271", "v3.4.10", "load_user_prefs"]


def test_terms_with_punctuation_are_found_bare_and_in_quotes(store):
    put(store, decoy="py cache io src widgets acme 271 ops 10 4 v3 prefs user load", note=", ".join(TERMS))
    put(store, **{f"other{number}": "unrelated" for number in range(5)})
    for term in TERMS:
        assert find(store, term)[0] == "note", term
        assert find(store, f'"{term}"') == ["note"], term


def test_no_query_is_read_as_syntax(store):
    put(store, a="amber and birch, not near")
    for query in ['"', "-", "", " ", "*", '""', "()", "\0", "^", "_", "\u0301", "\u0e31", "\u30fb"]:
        assert find(store, query) == [], query
    for query in ["amber AND", "NOT amber", "NEAR(amber", "text:amber", '"amber', "-amber*", "amber\0x"]:
        assert find(store, query) == ["a"], query


@pytest.mark.parametrize(
    ("text", "queries"),
    [
        ("loadUserPrefs()", ["load_user_prefs", "user prefs", "LOADUSERPREFS", '"user prefs"']),
        ("load_user_prefs()", ["loadUserPrefs", "prefs"]),
        ("class HTTPServerError", ["http", "server", "HttpServerError"]),
        ("We deployed the backups", ["deploying", "backup"]),
        ("Crème brûlée in Łódź", ["creme", "BRÛLÉE", "bru\u0302le\u0301e", "lodz"]),
        ("the cafe on Hauptstraße", ["café", "HAUPTSTRASSE"]),
        ("İstanbul ﬁle ＡＢＣ", ["istanbul", "file", "abc"]),
        ("Perdure™ costs 5€, footnote²", ["perdure", "5", "footnote"]),
        ("Ελληνικά и Москва", ["ελληνικα", "МОСКВА"]),
        ("明天重启redis服务并检查日志", ["日志", "redis", "重启redis", "检查日志", "志", '"redis服务"']),
        ("東京都でサーバーを再起動する", ["東京", "起動", "サーバー", "ｻｰﾊﾞｰ"]),
        ("내일 서버를 재시작합니다", ["서버", "시작"]),
        ("พรุ่งนี้ฉันจะไปทำงานที่ตลาด", ["ตลาด", "พรุ่งนี้", "ทำงาน"]),
        ("मुझे हिन्दी किताब पसंद है।", ["किताब", "हिन्दी", "है"]),
        ("ذَهَبَ أحمد إلى المَدْرَسَةِ بالقطـــار", ["ذهب", "المدرسة", "احمد", "بالقطار"]),
        ("שָׁלוֹם עולם", ["שלום"]),
        ("to be or not to be", ["to be"]),
        ("O’Brien doesn’t", ["O'Brien", "doesn't"]),
    ],
)
def test_a_word_is_found_however_it_is_spelled(store, text, queries):
    put(store, wanted=text, other="nothing alike: 天日 京東 कातिब ดาลต 버서")
    assert {query: find(store, query) for query in queries} == {query: ["wanted"] for query in queries}


def test_rare_words_titles_and_tags_count(store):
    put(store, **{f"common{number}": "server notes" for number in range(8)}, rare="zeppelin notes")
    store.put([Record("titled", "x", title="Airship"), Record("tagged", "y", tags=["airship"])])
    assert find(store, "what about the server zeppelin?")[0] == "rare"
    assert sorted(find(store, "airship")) == ["tagged", "titled"]


def test_common_words_fill_the_limit_in_the_full_search_and_in_the_plain_one(store, monkeypatch):
    monkeypatch.setattr(ranking, "_COMMON_PASSAGES", 20)
    store.put(Record(str(number), "server", metadata={"n": number}) for number in range(100))
    put(store, **{f"rare{number}": "zeppelin" for number in range(8)})
    plain = retrieval.search_stored(store._storage, None, "server zeppelin", Filter(), limit=10)
    for found in (find(store, "server zeppelin"), [hit.id for hit in plain]):
        assert found == [*(f"rare{number}" for number in range(8)), "0", "1"]
    assert find(store, "server zeppelin", where={"n": 7}) == ["7"]


@pytest.mark.parametrize("mode", ["hybrid", "keyword", "semantic", "regex"])
def test_a_narrow_filter_still_fills_the_limit(store, mode):
    store.put(Record(f"near{number}", f"honey honey {number}") for number in range(300))
    store.put(Record(f"far{number}", f"honey tax tax {number}", tags=["far"]) for number in range(7))
    store.embed()
    for _ in range(2):
        assert [id[:3] for id in find(store, "honey", mode, limit=5, tags=["far"])] == ["far"] * 5


def test_a_regex_gives_each_matching_line_once(store):
    put(store, a="één foo foo\nbar\n\nFoo\nfoo\n", b="x" * 100_000 + "needle" + "y" * 100_000, c="dos\r\nz")

    def lines(pattern):
        return [(hit.lines, hit.text) for hit in store.search(pattern, mode="regex")]

    assert lines("foo") == [((1, 1), "één foo foo"), ((5, 5), "foo")]
    assert lines("(?i)^foo$") == [((4, 4), "Foo"), ((5, 5), "foo")]
    assert lines(r"foo\nbar") == [((1, 2), "één foo foo\nbar")]
    assert lines("^$") == [((3, 3), "")]
    [(_, text)] = lines("needle")
    assert "needle" in text and len(text) < 1000


def test_records_that_match_on_no_line_do_not_use_up_the_limit(store):
    put(store, a="one\n", b="two\n", c="three\n\nfour")
    assert find(store, "^$", "regex", limit=1) == ["c"]


def test_a_pathological_regex_cannot_hang(store):
    put(store, a="a" * 50_000 + "!")
    assert find(store, "(a+)+$", "regex") == []
    assert store.count(where={"#document": {"$regex": "(a|aa)*b"}}) == 0


def test_a_write_is_pending_until_a_search_embeds_it(store):
    put(store, a="bee", b="tax")
    assert store.search("bee", mode="keyword").pending == 2
    hits = store.search("bee", mode="semantic")
    assert (hits[0].id, hits.pending) == ("a", 0)
    assert hits[0].score > hits[1].score


@pytest.mark.real_model
def test_a_question_that_shares_no_word_with_its_answer(store, notes):
    (notes / "a.md").write_text("The veterinarian said our puppy needs a rabies shot.")
    (notes / "b.md").write_text("Quarterly taxes are due in April.")
    (notes / "c.md").write_text("Restart nginx after changing certificates.")
    store.index(notes)
    for question, answer in [("dog vaccination", "a.md"), ("web server TLS", "c.md")]:
        assert find(store, question) == []
        assert (
            find(store, question, "semantic")[0] == find(store, question, "hybrid")[0] == str(notes / answer)
        )


def test_another_model_of_the_same_width_is_reported_and_never_compared(location, tmp_path, monkeypatch):
    first, second = (write_model(tmp_path / f"model{seed}", tiny_model(seed)) for seed in (1, 2))
    monkeypatch.setenv("PERDURE_MODEL", first)
    with perdure.open(location) as store:
        put(store, a="bee")
        store.embed()
    monkeypatch.setenv("PERDURE_MODEL", second)
    with perdure.open(location) as store:
        put(store, b="honey")
        both = r"model1.*model2.*--rebuild"
        with pytest.warns(perdure.Notice, match=both):
            assert find(store, "honey", "hybrid") == ["b"]
        with pytest.raises(perdure.ModelUnavailable, match=both):
            find(store, "honey", "semantic")
        assert second in store.status().problems[0]
        assert store.index(rebuild=True).pending == 0
        assert store.search("bee", mode="semantic")[0].score == pytest.approx(1)


def test_without_its_model_a_store_works_by_keyword_and_says_so(location, notes, tmp_path, monkeypatch):
    monkeypatch.setenv("PERDURE_MODEL", model := write_model(tmp_path / "lost", tiny_model()))
    with perdure.open(location) as store:
        put(store, a="bee")
        store.embed()
    shutil.rmtree(model)
    (notes / "b.md").write_text("honey")
    with perdure.open(location) as store:
        with pytest.warns(perdure.Notice, match="not embedded"):
            assert store.index(notes).pending == 1
        with pytest.warns(perdure.Notice, match="keyword only.*lost"):
            assert find(store, "honey", "hybrid") == [str(notes / "b.md")]
        assert "not on this machine" in store.status().problems[0]


def test_an_interrupted_download_falls_back_to_keywords_and_is_retried(cli, tmp_path, monkeypatch):
    cli("remember", "bee honey")
    with Hub(tiny_model()) as hub:
        for name, value in (hub.environment | {"PERDURE_MODEL": "acme/tiny"}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("PERDURE_MODEL_CACHE", str(tmp_path))
        for hub.fault in ("cut", 503, None):
            code, out, err = cli.process("search", "honey")
            assert code == 0 and "bee honey" in out
            assert ("keyword only" in err) == bool(hub.fault)
    assert cli.json("status")["pending"] == 0


@pytest.mark.real_model
def test_once_the_model_is_here_nothing_leaves_the_machine(store, notes, spawn, home):
    store.remember("Fetch the model, if this is the first run.")
    store.embed()
    (notes / "a.md").write_text("Quarterly taxes are due in April.")
    program = """
        import os, sys
        del os.environ["ORT_DISABLE_TELEMETRY"]
        sys.addaudithook(lambda event, _: event.startswith(("socket.", "subprocess.")) and print(event))
        import perdure
        with perdure.open() as store:
            store.index(sys.argv[1])
            print(store.search("revenue office", mode="semantic")[0].title, store.status().problems)
        print(os.environ["ORT_DISABLE_TELEMETRY"], "huggingface_hub" in sys.modules)
    """
    assert spawn(program, notes).communicate()[0].splitlines() == ["a []", "1 False"]
    assert list(Path(home).iterdir()) == []


@pytest.mark.parametrize("mode", ["hybrid", "semantic"])
def test_a_passage_may_be_deleted_while_a_search_embeds_it(store, monkeypatch, mode):
    def forget_and_fail(*_, **__):
        store.forget("a")
        raise perdure.Busy("Another writer holds the write lock.")

    put(store, a="honey")
    monkeypatch.setattr(store.embeddings, "_save", forget_and_fail)
    assert find(store, "honey", mode) == []


def test_a_pattern_skips_superseded_memories_unless_they_are_asked_for(store):
    old = store.remember("The port is 80.")
    new = store.remember("The port is 81.", supersedes=old.id)
    assert find(store, "port", "regex", limit=1) == [new.id]
    assert find(store, "port", "regex", superseded=True) == [old.id, new.id]


def test_an_excerpt_marks_the_words_that_the_index_matched(store):
    put(store, a="the connection")
    assert find(store, "connect") == ["a"]
    assert excerpt.make_marker("connect", regex=False)("the connection") == [(4, 14)]


def test_a_given_query_vector_is_not_computed_again(store, monkeypatch):
    put(store, a="bee", b="tax")
    vector = retrieval.embed_query(store._storage, store.embeddings, "tax")
    monkeypatch.setattr(store.embeddings.embedder(), "embed_query", None)
    hits = retrieval.search_stored(store._storage, store.embeddings, "tax", Filter(), limit=1, vector=vector)
    assert (hits[0].id, hits[0].cosine) == ("b", pytest.approx(1))


def test_a_model_that_fails_on_the_query_leaves_a_search_by_keyword(store, monkeypatch):
    def fail(text):
        raise perdure.ModelUnavailable("It ran out of memory.")

    store.put([perdure.Record("bees", "honey")])
    store.embed()
    monkeypatch.setattr(store.embeddings.embedder(), "embed_query", fail)
    with pytest.warns(perdure.Notice, match="Searched by keyword only. It ran out of memory."):
        assert [(hit.id, hit.cosine) for hit in store.search("honey")] == [("bees", None)]
    with pytest.raises(perdure.ModelUnavailable, match="out of memory"):
        store.search("honey", mode="semantic")
