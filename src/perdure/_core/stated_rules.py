"""Finds the standing rules and preferences in what a user typed. It knows English, and uses no model.

A wrong memory costs more than a missing one, so whatever may be pasted, or meant for one task, is left out.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

# People seldom type more than this, so a longer message is taken for a paste.
_TYPED_CHARACTERS = 1200
_RULE_CHARACTERS = 300
_MAX_RULES = 4


class Rule(NamedTuple):
    text: str
    line: int
    """In the message, counted from 0."""
    type: str
    is_global: bool


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace("'", "['’]"), re.IGNORECASE)


_FROM_NOW_ON = (
    r"(?:from (?:now|here|today) on(?:wards?| out)?|(?:going|moving) forwards?|henceforth"
    r"|as a (?:general )?rule|for (?:all )?future (?:reference|sessions|work))"
)
_PROJECT = r"(?:projects?|repos?|repositor(?:y|ies)|code ?bases?|team)"
_ALL_PROJECTS = (
    rf"(?:(?:in|for|on|across) (?:all|every|any)(?: of)?(?: my| our)?|across) {_PROJECT}(?! (?:file|folder))"
)
_SCOPE = rf"(?:(?:in|for|on) (?:this|our|my) {_PROJECT}|{_ALL_PROJECTS}|in general|globally)"
# After "always" or "never", these report what happens or happened, and order nothing.
_NO_ORDER = (
    r"(?!(?:mind|again|been|seen|saw|had|has|was|were|did|done|got|gets?|said|told|knew|thought|heard|meant"
    r"|made|wrote|ran|took|gave|went|came|found|understood|forget(?! to)|remember(?! to)|see|know|wonder|seem"
    r"|have(?! to)|end|struggle|mix|miss|lose|the|an?|in|on|at|or|and|true|false|null|nil|none|empty|good|nice"
    r"|happy|\w+[^e\W]ed|\w{3,}ing|\w+[^su\W]s)\b)[a-z]"
)
_ADVERB = r"(?:(?:really|strongly|generally|usually|always|much|personally|strictly|absolutely|only|also) )*"
# A preference among things on the screen is steering.
_IN_GENERAL = r"(?!(?:the|your|how|what|where|option|approach|[a-d]|\d+|both|either|if|to see)\b)"
_RULE = _compile(
    rf"(?:{_SCOPE}[,:]? )?(?:please )?(?:"
    rf"{_FROM_NOW_ON}\b|in (?:the )?future,? (?:please|always|never|don'?t|do not|use)\b"
    r"|(?:(?:you|we) (?:should|must|need to|have to) |i (?:want|need|expect) you to |make sure (?:to|you) "
    rf"|remember to |(?:can|could) you (?:please )?|let's |i |we )?(?:always|never)(?: ever)? {_NO_ORDER}"
    r"|(?:don'?t|do not) ever \w"
    rf"|(?:i|we) {_ADVERB}(?:prefer|avoid|dislike|hate|(?:don'?t|do not) (?:like|eat|drink)|can(?:'?t|not) stand"
    rf"|refuse to|have an? (?:\w+ )?(?:preference for|aversion to)) {_IN_GENERAL}"
    r"|i(?:'m| am) (?:\w+ly )?(?:allergic to|(?:an? )?(?:\w+ )?(?:vegan|vegetarian)\b|\w+ intolerant)"
    rf"|we (?:only |don'?t |do not |no longer )?use {_IN_GENERAL}"
    r"|(?:our|my|the team's|the) (?:convention|policy|house style|preference) (?:here )?is\b"
    r"|(?:whenever|every time|any ?time) you [^,]+, (?:please )?(?!(?:it|the|i|you|we|there|this|that)\b)"
    r"|when(?:ever)? (?:you |\w+ing )[^,]+, (?:please )?(?:always|never) "
    rf"{_NO_ORDER}"
    r"|(?:(?:we|you) (?:should|must)|let's|please|use|prefer) .*\bwhe[rn]ever (?:we can|you can|possible)"
    r"|(?:let's make sure )?(?:we're using|we should (?:use|be using)) .* everywhere\b"
    r")"
)
_RULE_BY_ENDING = _compile(
    r"(?:please )?(?:use|run|write|keep|put|make|add|stop|avoid|ask|reply|answer|don'?t|do not|no more|let's"
    rf"|we(?:'ll| will| use| are|'re)|i want)\b.* (?:{_FROM_NOW_ON}|ever again|{_ALL_PROJECTS})(?:,? please)?\W*$"
)
_LABEL = r"(?:(?:new |house |one |general |standing )?rules?|remember(?: this)?|for the record|keep in mind)"
_LABELLED = _compile(rf"(?:please )?(?:{_LABEL}:|remember that) +(?=\w)")
_FILLER = _compile(
    r"(?:(?:ok(?:ay)?|also|and|but|so|oh|no|nope|yes|yeah|btw|by the way|fyi|note|important|actually|thanks|great"
    r"|good|hey|hi|one more thing|again|remember(?! t[oh]|:)|(?:that's )?wrong|just so you know|ps)\b[,:.!]? +(?:[-–—] )?)*"
)
_CLAUSE_START = _compile(r"^|[;,] (?=(?:and|but|also) )|; | [-–—] | (?=and (?:please )?from now on)")
_REQUEST_AT_END = _compile(
    r"(?:[,;]| [-–—]) (?:so |and )?(?:(?:can|could|would) you|what|which|how do|now|so)\b.*"
)
_FOR_ONE_TASK = _compile(
    r"\b(?:for now|right now|just now|for the moment|this (?:time|once|one)|today(?! on)|tonight|tomorrow|yet"
    r"|(?<!from )here(?! is)|temporar\w+|currently|at the moment|until (?:i|we)|line \d+|above|below|maybe|perhaps"
    r"|i (?:think|guess)|not sure|(?:we|it) (?:might|could)|just kidding|in (?:this|that) case"
    rf"|(?:this|these|those)(?! {_PROJECT})|the (?:first|second|last|other) (?:one|option)|the (?:former|latter))\b"
)
# It means nothing without the conversation.
_DANGLING = _compile(
    r"\b(?:always|never|ever|prefer|use|like|hate|avoid|on,?|don'?t) (?:\w+ )?(?:it|that|them|so)\b(?! (?:when|if))"
)
_MIN_WORDS = 3
_SENTENCE = re.compile(r"\S.*?(?:(?<!e\.g)(?<!i\.e)(?<!\bvs)(?<!etc)[.!?]+(?=\s|$)|$)")
_CONTINUATION = _compile(r"(?:because|otherwise|use|it (?:breaks|is|was)|they (?:break|are))\b|.*\binstead\b")

_BLOCK = re.compile(
    r"""(?ms)^[ \\]*(```|~~~).*?(?:^[ \\]*\1|\Z)|\"\"\".*?(?:\"\"\"|\Z)|<([\w-]+)[^<>\n]*>.*?</\2>"""
)
_QUOTATION = re.compile(r"""(?s)"[^"]*"|“[^”]*”|«[^»]*»|`[^`]*`|(?<!\w)['‘][^'’\n]*['’](?!\w)""")
_NOT_PROSE = re.compile(r"\s{4}|\t|\s*\\?(?:[>|#$+@{}\[<⏺⎿│]|//|/\*|--|\d\d:\d\d|\d{4}-\d\d)|.*[{};]\s*$")
_BULLET = re.compile(r"\s*(?:[-*•]|\d+[.)]) +")
_DOCUMENT = _compile(
    r"(?m)^\\?#{1,6} |^\W*(?:you are (?:an?|the)|your (?:task|job|role)|act as|pretend|role-?play|imagine)\b"
    r"|^(?:from|subject|dear)\b:? \S+[@,]|\b(?:translate|proofread|rephrase|reword|summari[sz]e|tl;?dr)\b.{0,20}"
    r"(?:\b(?:this|that|it|following|above|below)\b|:)|\b(?:the above|(?:text|message|comment) above|pasted|copied)\b"
    r"|\bfix (?:the|my) (?:grammar|spelling|wording)"
    r"|\b(?:what do you (?:think|make)|thoughts\?|do you agree|is (?:this|that) (?:true|right|good advice))"
)
# What follows is somebody else's words, or text to be worked on.
_INTRODUCTION = _compile(
    r"\b(?:says?|said|wrote|writes|reads|told (?:me|us)|according to|the following|as follows|quote"
    r"|here(?:'s| is| are)|sent (?:me|us|this)"
    r"|(?:got|found|received|read|look at|review|check|add|put|insert|explain|improve|edit) (?:this|these))\b"
    r"|:(?:\s|$)"
)
_OWN_INTRODUCTION = _compile(
    rf"{_FILLER.pattern}(?:(?:a few|some|two|three|my|our) )?(?:{_LABEL}|{_FROM_NOW_ON}|{_SCOPE}|note|important"
    r"|one more thing|btw|fyi|ps|(?:that's )?wrong|no|again):"
)


# After one of these, a bare "always" or "never" is a requirement of that task.
_TASK = _compile(
    r"(?:please |now |can you |let's )*(?:write|create|implement|build|generate|refactor|add|draft) "
)
_BARE_ORDER = _compile(r"(?:always|never|don'?t ever) (?!.*(?:from now|going forward|again))")


def find_rules(message: str) -> list[Rule]:
    """Return the rules in the user's own words. Many rules in one message are a pasted list."""
    typed = _BLOCK.sub(lambda block: re.sub(r"[^\n]+", "> ", block[0]), message[: 50 * _TYPED_CHARACTERS])
    if len(" ".join(re.sub("(?m)^> $", "", typed).split())) > _TYPED_CHARACTERS or _DOCUMENT.search(typed):
        return []
    rules, has_task = [], False
    for number, line, unquoted in _list_own_lines(typed):
        sentences = [found.span() for found in _SENTENCE.finditer(unquoted)]
        for (start, end), following in zip(sentences, [*sentences[1:], (0, 0)], strict=False):
            span = (
                None if has_task and _BARE_ORDER.match(unquoted, start) else _find_rule(unquoted, start, end)
            )
            has_task = has_task or bool(not span and _TASK.match(unquoted[start:end]))
            if not span:
                continue
            after = unquoted[slice(*following)]
            continues = span[1] == end and _CONTINUATION.match(after) and not _FOR_ONE_TASK.search(after)
            text = line[span[0] : following[1] if continues and "?" not in after else span[1]].strip()
            if len(text) <= _RULE_CHARACTERS and "[masked]" not in text and text in message:
                type = "decision" if re.search(r"(?i)\b(?:we|our)\b", text) else "preference"
                rules.append(Rule(text, number, type, bool(re.search(f"(?i){_ALL_PROJECTS}", text))))
    return rules if len(rules) <= _MAX_RULES else []


def _list_own_lines(typed: str) -> Iterator[tuple[int, str, str]]:
    """Yield each line of the user's own prose: its number, its text, and that with quotations blanked.

    It stops where a paste begins without a fence or quote marks, because nothing shows where that ends.
    """
    blanked = _QUOTATION.sub(lambda found: re.sub(r"[^\n]", "_", found[0]), typed)
    may_list = is_introduced = False
    for number, (line, unquoted) in enumerate(zip(typed.split("\n"), blanked.split("\n"), strict=True)):
        if not line.strip():
            continue
        if line.lstrip("\\ ").startswith(">"):
            is_introduced = False
            continue
        if is_introduced or _NOT_PROSE.match(unquoted):
            return
        start = bullet.end() if (bullet := _BULLET.match(unquoted)) else 0
        own = _OWN_INTRODUCTION.match(unquoted, start)
        may_list = may_list or bool(own)
        introduction = _INTRODUCTION.search(unquoted, own.end() if own else start)
        end = introduction.start() if introduction else len(line)
        sentence = max((one.start() for one in _SENTENCE.finditer(unquoted, start, end)), default=start)
        if introduction and _find_rule(unquoted, sentence, len(line)):  # The rule itself has such a word.
            end = len(line) if unquoted[end:].strip(": ") else sentence
        if not bullet or may_list:  # Other lists are the steps or the requirements of a task.
            yield number, line[start:], unquoted[start:end]
        is_introduced = bool(introduction)


def _find_rule(line: str, start: int, end: int) -> tuple[int, int] | None:
    """Return the span of the rule in a sentence, without the filler before it or a request after it."""
    sentence = line[start:end]
    for boundary in _CLAUSE_START.finditer(sentence):
        filler = _FILLER.match(sentence, boundary.end())
        first = filler.end() if filler else boundary.end()
        label = _LABELLED.match(sentence, first)
        first = label.end() if label else first
        cue = _RULE.match(sentence, first) or _RULE_BY_ENDING.match(sentence, first)
        if not (label or cue):
            continue
        request = _REQUEST_AT_END.search(sentence, cue.end() if cue else first)
        last = request.start() if request else len(sentence)
        rule = sentence[first:last]
        is_question = "?" in rule and not re.search(r"(?i)\b(?:can|could) you\b", rule)
        is_for_one_task = _FOR_ONE_TASK.search(rule) or re.search(
            r"(?i)\bfor (?:now|this)\b", sentence[:first]
        )
        has_content = len(re.sub(f"(?i){_FROM_NOW_ON}", "cue", rule).replace("-", " ").split()) >= _MIN_WORDS
        if has_content and not (is_question or is_for_one_task or _DANGLING.search(rule)):
            return start + first, start + last
        return None
    return None
