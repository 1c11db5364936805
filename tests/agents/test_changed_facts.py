"""Facts and tastes that the user tells in passing, while asking for something else."""

from datetime import UTC, datetime, timedelta

import pytest

from perdure import Record
from perdure._agents.context import build_context

DAY = datetime(2026, 3, 14, 9, tzinfo=UTC)


def tell(store, project, *requests):
    for day, request in enumerate(requests):
        when, text = DAY + timedelta(day), f"## User\n\n{request}\n\n## Assistant\n\nCertainly.\n"
        store.put([Record(f"day{day}", text, kind="session", project=project, created=when, updated=when)])


@pytest.mark.parametrize(
    ("earlier", "later", "query", "first"),
    [
        (
            "I am on page 200 of Middlemarch. Can you recommend similar novels to read?",
            "What were the first railways like? I wonder, since I'm on page 220 of Middlemarch.",
            "How many pages of Middlemarch have I read?",
            "day1",
        ),
        (
            "My sister's birthday is on March 3. What gift could I get her?",
            "My mother's birthday is on July 9. Which flowers last longest?",
            "When is my sister's birthday?",
            "day0",
        ),
        (
            "I paid $800 for my road bike. How often should I oil the chain?",
            "I ride my road bike 5 days a week. Which rain jacket is good?",
            "What have I paid for my road bike?",
            "day0",
        ),
    ],
)
def test_a_new_value_wins_only_for_the_same_fact(store, earlier, later, query, first):
    tell(store, None, earlier, later)
    assert store.search(query, mode="keyword")[0].id == first


@pytest.mark.real_model
def test_advice_gets_what_the_user_told_of_themselves_once(store, tmp_path):
    def give(prompt):
        return build_context(store, prompt=prompt, folder=str(tmp_path), session="", by_meaning=True)

    allergy = "I'm allergic to cats and dogs."
    tell(store, str(tmp_path), "I have sensitive skin, and fragrances make me break out.", allergy)
    store.remember(allergy, type="preference")
    store.embed()
    assert "sensitive skin" in give("Recommend a good moisturizer for winter.")
    assert give("Which pet would suit a small apartment?").count(allergy) == 1
    assert not give("How do I reverse a linked list in Python?")


def test_a_question_about_an_old_failure_is_answered(store, tmp_path):
    text = (
        "## User\n\nDebug the test failures on this branch\n\n## Assistant\n\n> Edit: env.go\n\n"
        "The dependency update stopped go-git from deleting untracked folders.\n"
    )
    store.put([Record("old", text, kind="session", project=str(tmp_path))])
    prompt = "why did the tests fail after the go-git dependency update?"
    assert "untracked" in build_context(
        store, prompt=prompt, folder=str(tmp_path), session="", by_meaning=False
    )
