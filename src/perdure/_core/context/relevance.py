"""Whether a prompt calls for stored text, and whether a hit is likely to help with it."""

import re

from perdure._base.records import Hit
from perdure._search import subjects
from perdure._search.conversations import Found

# A hit is relevant at the first cosine, or at the second if it shares words with the prompt.
_COSINE, _COSINE_WITH_WORDS = 0.43, 0.31
# There are many passages of files and sessions, and some are close by chance, so they need more.
_PASSAGE_MARGIN = 0.06
# A preference bears on requests that do not name it: "I am vegan" on "suggest a restaurant".
_PREFERENCE_COSINE, _ADVICE_COSINE = 0.2, 0.15
# Advice also needs what else the user told of themselves: "I have a bad knee" on "plan a workout".
_PERSONAL_COSINE = 0.23
# A file can be read at any time, so it must plainly answer. So must a session, if the prompt says little.
_PLAIN_COSINE, _PLAIN_OVERLAP = 0.45, 0.66
_WORD_OVERLAP = 0.5
# A short question may be answered in other words, so there the cosine and the words are added up.
_QUESTION_MATCH = 0.65
# A prompt stands alone with this many words on its subject, or with one fewer in a long sentence.
_SUBJECT_WORDS, _LONG_PROMPT_WORDS = 4, 13
# A reply is mostly about what was just said, so it needs more.
_SUBJECT_WORDS_OF_REPLY = 7

_ASKS = re.compile(
    r"(?i)[?？]|^\W*(?:what|which|why|how|where|when|who|remind|tell me|explain|recommend|suggest)\b"
)
_REFERS_TO_PAST = re.compile(
    r"(?i)\b(?:(?:did|had|haven['’]t|didn['’]t) (?:we|I)|have (?:we|I) (?:ever|seen|had)|remind me"
    r"|last (?:time|week|month|session)|(?:you|I) remember|(?:we|I) (?:decided|chose|agreed)|why did"
    r"|how (?:many|much|often|long) [\w -]{0,40}(?:do|am|was|have) I)\b"
)
# These point at what is on the screen or in the working tree, which no earlier session has seen.
_REFERS_TO_PRESENT = re.compile(
    r"(?i)\b(?:th(?:is|ese|ose)|the|our|my|your) (?:current |latest |recent |PR |review )?"
    r"(?:branch|PR|pull request|changes|diff|comments|suggestions|findings|failures)\b"
)
_SEEKS_ADVICE = re.compile(
    r"(?i)\b(?:recommend\w*|suggest\w*|advi[cs]e|tips|ideas|best|good|top|ways to|must-\w+|what are some|"
    r"(?:should|can|could|do) I|(?:give|help|for) me|I(?:['’]m| am) (?:looking|planning|thinking))\b"
)
# One whole question that points at nothing in the conversation, and asks for no work.
_QUESTION = re.compile(
    r"(?i)(?!.*\b(?:you|your|this|these|those|that|also|else|well|now|yet|still|here|next|latest"
    r"|need to|able to)\b)"
    r"(?:what|which|why|how|where|when|who|is|are|was|were|do|does|did)(?: [^\s?]+){6,}\?$"
)
_REMARKS = re.compile(r"(?i)\W*(?:I|we|you|it|that|this|they|there|let)\b")
_REPLIES = re.compile(r"(?i)\W*(?:yes|yeah|yep|no,|nope|ok|okay|sure|great|cool|thanks|\d[.)]|option)(?!\w)")


def _measure_match(hit: Hit) -> float:
    return (hit.cosine or 0) + hit.reasons.get("exchange", 0)


class Prompt:
    def __init__(self, text: str) -> None:
        self.text = text
        self.stems = subjects.extract_stems(text)
        self.subject = subjects.extract_subject(text)
        self._asks = _ASKS.search(text) is not None
        self._looks_back = _REFERS_TO_PAST.search(text) is not None
        self._is_reply = _REPLIES.match(text) is not None
        is_deictic = self._is_reply or _REFERS_TO_PRESENT.search(text) is not None
        self._is_about_present = is_deictic and not self._looks_back
        self._workflow = subjects.count_workflow_words(text)
        self._is_own_request = not self._is_about_present and len(self.subject) > self._workflow
        self._seeks_advice = _SEEKS_ADVICE.search(text) is not None

    @property
    def is_steering(self) -> bool:
        """Whether it only directs the work at hand, as "yes, commit and push" does."""
        if self._looks_back:
            return not (self.subject or self._workflow)
        return len(self.stems) < 2 - self._asks or len(self.subject) < 1 + self._is_about_present

    def is_helped_by(self, found: Found) -> bool:
        hit, exchange = found
        if hit.memory and hit.memory.confidence <= 0 and not hit.memory.golden:
            return False
        own = set(subjects.list_stems(f"{hit.title or ''} {hit.heading} {hit.text}"))
        if hit.kind == "memory":
            return self._is_helped_by_memory(hit, own)
        is_own_word = exchange and not exchange.actions and (self._stands_alone or self._is_request)
        if exchange and is_own_word and self._is_near_own_words(hit, exchange.request):
            return True
        if hit.kind == "session" and not (exchange and not exchange.conclusion and self._asks_too(found)):
            return self._is_helped_by_session(hit, own)
        return hit.kind != "session" and self._is_plainly_answered(hit, own)

    def _is_helped_by_memory(self, hit: Hit, own: set[str]) -> bool:
        if hit.cosine is None:
            return self._shares_most_words(subjects.extract_stems(f"{hit.title or ''} {hit.text}"))
        if self._is_near_preference(hit, hit.text or ""):
            return True
        return hit.cosine >= (_COSINE_WITH_WORDS if self.stems & own else _COSINE)

    def _is_near_preference(self, hit: Hit, statement: str) -> bool:
        is_preference = (hit.memory and hit.memory.type == "preference") or subjects.states_preference(
            statement
        )
        least = _ADVICE_COSINE if self._seeks_advice else _PREFERENCE_COSINE
        return bool(is_preference) and self._is_own_request and (hit.cosine or 0) >= least

    def _is_near_own_words(self, hit: Hit, request: str) -> bool:
        if self._is_near_preference(hit, request):
            return True
        is_near = self._is_own_request and (hit.cosine or 0) >= _PERSONAL_COSINE
        return is_near and self._seeks_advice and subjects.tells_of_self(request)

    @property
    def _stands_alone(self) -> bool:
        """Whether it says enough to be understood without the conversation before it."""
        count = len(self.subject)
        if self._looks_back or count >= _SUBJECT_WORDS_OF_REPLY:
            return True
        if self._is_about_present:
            return not self._is_reply and count >= max(_SUBJECT_WORDS, self._workflow + 1)
        return count >= _SUBJECT_WORDS - (len(self.text.split()) >= _LONG_PROMPT_WORDS)

    @property
    def _is_request(self) -> bool:
        """Whether it is a question or an order with a subject of its own, and not a remark."""
        is_order = not (self._workflow or _REMARKS.match(self.text))
        return (self._asks or is_order) and len(self.subject) >= self._workflow

    @property
    def _is_question(self) -> bool:
        is_whole = _QUESTION.match(self.text) is not None
        return is_whole and not self._is_about_present and len(self.subject) >= max(2, self._workflow)

    def _is_helped_by_session(self, hit: Hit, own: set[str]) -> bool:
        if not self._stands_alone:
            is_plain = self._is_request and self._is_plainly_answered(hit, own)
            return is_plain or (self._is_question and _measure_match(hit) >= _QUESTION_MATCH)
        if hit.cosine is None:
            shared = len(self.subject & own)
            return shared >= min(2, len(self.subject)) > 0 and shared >= _WORD_OVERLAP * len(self.subject)
        # The rarer words of the prompt that the exchange has make up for a lower cosine.
        by_words = hit.reasons.get("exchange", _PASSAGE_MARGIN * min(len(self.subject & own), 2))
        return hit.cosine >= _COSINE_WITH_WORDS and hit.cosine + by_words >= _COSINE + _PASSAGE_MARGIN

    def _is_plainly_answered(self, hit: Hit, own: set[str]) -> bool:
        shared = len(self.subject & own)
        overlap = _WORD_OVERLAP if hit.kind == "session" and self._asks else _PLAIN_OVERLAP
        if self._is_about_present or shared < max(2 - self._asks, overlap * len(self.subject)):
            return False
        return len(self.stems & own) >= 2 if hit.cosine is None else hit.cosine >= _PLAIN_COSINE

    def _shares_most_words(self, own: set[str]) -> bool:
        shared = len(self.stems & own)
        return shared >= 2 and shared >= _WORD_OVERLAP * min(len(self.stems), len(own))

    @staticmethod
    def _asks_too(found: Found) -> bool:
        """An old question or task without its answer helps nobody."""
        assert found.exchange
        return bool(found.exchange.actions) or found.exchange.request.endswith(("?", "？"))
