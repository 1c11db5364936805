"""A follow-up gets an answer of its own, and a conversation keeps what was asked and what was warned."""

import pytest

from tests.support.life import index

pytestmark = pytest.mark.real_model

POLICY = (
    "# Car insurance\n\nThe car insurance is with Aviva. The car insurance renews on 3 May. The car "
    "insurance premium is 420 a year. It covers any driver over 25. The excess is 350.\n"
)
FILES = {
    "policy.md": POLICY,
    "boiler.md": "The boiler was serviced by Nadia.\n",
    **{f"quote{n}.md": f"A car insurance quote that renews every {n} months.\n" for n in range(2, 10)},
}
RENEWS = "When does the car insurance renew?"


@pytest.fixture
def life(store, notes):
    index(store, notes, FILES)
    return store


@pytest.mark.parametrize(
    ("follow_up", "wanted"), [("What about the excess?", "excess is 350"), ("And the boiler?", "Nadia")]
)
def test_a_follow_up_quotes_what_it_adds(life, follow_up, wanted):
    assert wanted not in life.ask(RENEWS, conversation="car").answer
    answer = life.ask(follow_up, conversation="car").answer
    assert wanted in answer and "renews" not in answer


def test_a_follow_up_that_nothing_answers_does_not_repeat_the_last_answer(life):
    life.ask(RENEWS, conversation="car")
    assert life.ask("What about the windscreen?", conversation="car").sources == []


def test_asking_for_more_gives_other_sentences(life):
    first, second = (life.ask(one, conversation="car").answer for one in (RENEWS, "What else?"))
    quoted = [{line.partition("”")[0] for line in one.split("“")[1:]} for one in (first, second)]
    assert quoted[1] and quoted[0].isdisjoint(quoted[1])


def test_a_question_is_kept_before_its_answer_and_answers_keep_their_notices(store, notes):
    index(store, notes, FILES)
    slow = store.ask_in_steps("Who serviced the boiler in 1999?", conversation="two")
    store.ask(RENEWS, conversation="two")
    assert [one.content for one in store.chats.get("two").messages[::2]] == [
        "Who serviced the boiler in 1999?",
        RENEWS,
    ]
    *_, answer = slow
    first, second = store.chats.get("two").messages[1::2]
    assert "Nadia" in first.content and "renews" in second.content
    assert first.notices == answer.notices and "other times" in " ".join(first.notices)
