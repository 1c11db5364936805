"""What a question asks about, and when, given the questions before it."""

import re
from datetime import datetime
from typing import NamedTuple

from perdure._base.times import now
from perdure._search import dates
from perdure._search.answers.quoting import telling_words

_FOLLOW_UP = re.compile(
    r"^(?:and|also|but|so|(?:what|how) about)\b|\b(?:he|she|it|they|him|her|them|his|its|their|those|else)\b"
    r"|\b(?:that|this|there|then)\W*$",
    re.I,
)
# With more telling words than this, "it" points at something in the question itself.
_FOLLOW_UP_WORDS = 2


class Subject(NamedTuple):
    """What is asked about, apart from when."""

    words: str
    since: datetime | None = None
    until: datetime | None = None

    def holds(self, moment: datetime) -> bool:
        return (not self.since or self.since <= moment) and (not self.until or moment < self.until)


def subject_of(questions: list[str]) -> Subject:
    """Of the last question. One that leans on those before it takes over their words and dates."""
    subject, topic = Subject(""), ""
    for question in questions:
        dated = dates.dates_in(question, now())
        own = Subject(dated.rest, dated.since, dated.until) if dated else Subject(question)
        telling = telling_words(own.words)
        leans = _FOLLOW_UP.search(own.words) and len(telling) <= _FOLLOW_UP_WORDS
        if topic and (leans or not (dated or telling)):
            # "And in April?" asks the same of another time; "Who signed it?" asks more of the same things.
            subject = (own if dated else subject)._replace(words=f"{topic} {own.words}")
        else:
            subject, topic = own, own.words
    return subject
