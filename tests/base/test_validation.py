import numpy as np
import pytest

import perdure


@pytest.mark.parametrize("kind", [np.int64, np.uint8])
def test_a_numpy_integer_is_a_valid_count(store, kind):
    store.put(perdure.Record(str(n), f"bee {n}", vector=[1, n]) for n in range(300))
    count = kind(200)
    assert len(store.search("bee", count, "keyword")) == 200
    assert len(store.nearest([1, 0], count)) == 200
    assert len(store.records(limit=count, offset=count)) == 100
    assert store.people(limit=count) == [] and store.agenda(limit=count).events == []


@pytest.mark.parametrize("count", [True, np.True_, 2.0, np.float32(2), np.array([2]), np.int64(0)])
def test_other_values_are_not_valid_counts(store, count):
    with pytest.raises(perdure.InvalidInput, match="whole number"):
        store.search("bee", count, "keyword")
