import pytest

from perdure._base.patterns import compiled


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
    assert compiled(pattern).search(r"café noir ми-р \w").group() == found
