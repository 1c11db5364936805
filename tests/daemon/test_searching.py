import signal
from unittest import mock

import perdure
from tests.support.daemon import eventually
from tests.support.hub import tiny_model, write_model

SEARCHES = [
    ["fern key"],
    ["fern key", "--json"],
    ["honey", "."],
    ["honey", "missing"],
    ["hon+ey", "--mode", "regex"],
    ["(", "--mode", "regex"],
    ["fern", "--limit", "0"],
    ["fern", "--tag", "home", "--since", "2001-02-03", "--until", "tomorrow", "--kind", "memory"],
    ["fern", "--since", "someday"],
    ["fern", "--where", '{"year": {"$gte": 2020}}', "--json"],
    ["fern", "--where", '{"year": {"$near": 2020}}'],
    ["fern", "--collection", "misspelt"],
    ["fern", "--project", "."],
    ["half a pair \udc80"],
]


def test_a_search_says_the_same_with_the_daemon_as_without(cli, store, daemon, notes, monkeypatch):
    (notes / "bees.md").write_text("# Bees\n\nA bee makes honey.\n")
    monkeypatch.chdir(notes)
    rule = store.remember("The key is under the fern.", tags=["home"], metadata={"year": 2024}, golden=True)
    store.relate(store.remember("The fern hides no key.").id, "contradicts", rule.id)
    store.index(notes)
    alone = [cli("search", *words) for words in SEARCHES]
    assert {result.code for result in alone} == {0, 1, 2}
    assert daemon.processes() == []

    daemon.start()
    with (
        mock.patch.object(perdure.Store, "search", side_effect=AssertionError("searched by itself")),
        mock.patch("perdure._daemon.remote_search._SILENCE_SECONDS", 30),
    ):
        assert [cli("search", *words) for words in SEARCHES] == alone

    daemon.signal(signal.SIGSTOP)
    assert cli("search", *SEARCHES[0]) == alone[0]


def test_a_daemon_with_another_model_is_not_asked(cli, store, daemon, tmp_path, monkeypatch):
    store.remember("The key is under the fern.")
    daemon.start()
    eventually(lambda: store.status().pending == 0)
    monkeypatch.setenv("PERDURE_MODEL", write_model(tmp_path / "other", tiny_model(seed=1)))
    result = cli("search", "fern", "--mode", "semantic")
    assert result.code == 1 and "the model is now" in result.err
