from unittest.mock import Mock

import pytest
import re2

import perdure
from perdure._base import limits
from perdure._base.filters import compile_regex


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        (r"caf\w", "café"),
        (r"[\w-]+р", "ми-р"),
        (r"\Wn", " n"),
        (r"\\w", r"\w"),
        (r"\Q\w\E", r"\w"),
        (r"[]\w]é", "fé"),
    ],
)
def test_a_word_character_is_any_letter(pattern, found):
    assert compile_regex(pattern).search(r"café noir ми-р \w").group() == found


def test_the_limit_on_a_pattern_counts_what_the_user_wrote(store):
    store.remember("A bee.")
    longest = r"b\we|".ljust(limits.QUERY_CHARACTERS, "x")
    assert store.search(longest, mode="regex") and store.count(where={"#document": {"$regex": longest}})
    with pytest.raises(perdure.InvalidInput, match="10,001 characters"):
        store.count(where={"#document": {"$regex": f"{longest}x"}})


def test_each_pattern_of_the_largest_filter_is_compiled_once_for_all_records(store, monkeypatch):
    store.put(perdure.Record(text=f"honey {n}") for n in range(10))
    where = {"$or": [{"#document": {"$regex": f"tax{n}"}} for n in range(limits.FILTER_CONDITIONS - 1)]}
    compile_it = Mock(wraps=re2.compile)
    monkeypatch.setattr(re2, "compile", compile_it)
    assert store.count(where=where) == 0
    assert compile_it.call_count < 2 * limits.FILTER_CONDITIONS  # Once to check it, and once to use it.
