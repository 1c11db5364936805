"""Finds the standing rules and preferences in what a user typed. It knows English, and uses no model.

A wrong memory costs more than a missing one, so whatever may be pasted, or meant for one task, is left out.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

# People seldom type more than this, so a longer message is taken for a paste.
_TYPED_CHARACTERS = 1200
_RULE_CHARACTERS = 300
_MIN_WORDS = 3
_MAX_RULES = 4


class Rule(NamedTuple):
    text: str
    line: int
    """In the message, counted from 0."""
    type: str
    is_global: bool


def _compile(*alternatives: str) -> re.Pattern[str]:
    return re.compile("|".join(alternatives), re.IGNORECASE)


_FROM_NOW_ON = (
    r"(?:from (?:now|here|today) on(?:wards?| out)?|(?:going|moving) forwards?|henceforth"
    r"|as a (?:general )?rule|for (?:all )?future (?:reference|sessions|work))"
)
_PROJECT = r"(?:projects?|repos?|repositor(?:y|ies)|code ?bases?|team)"
_ALL_PROJECTS = (
    rf"(?:(?:in|for|on|across) (?:all|every|any)(?: of)?(?: my| our)?|across) {_PROJECT}\b(?! file| folder)"
)
_SCOPE = rf"(?:(?:in|for|on) (?:this|our|my) {_PROJECT}|{_ALL_PROJECTS}|in general|globally)"
# Before one of these words, "always" or "never" reports what happens or happened, and orders nothing.
_ALWAYS = (
    r"(?:always|never)(?: ever)? (?!(?:mind|again|been|seen|saw|had|has|was|were|did|done|got|gets?|said"
    r"|told|knew|thought|heard|meant|made|wrote|ran|took|gave|went|came|found|understood|see|know|wonder"
    r"|seem|end|struggle|mix|miss|lose|look forward|(?:forget|remember|have)(?! to)|the|an?|in|on|at|or|and"
    r"|true|false|null|nil|none|empty|full|good|nice|happy|\w+[^e\W]ed|\w{3,}ing|\w+[^su\W]s)\b)[a-z]"
)
_ASKING = (
    r"(?:(?:you|we) (?:should|must|need to|have to)|i (?:want|need|expect|would like) you to|i'd like you to"
    r"|(?:make|be) sure (?:to|you)|remember to|(?:can|could) you(?: please)?|let's|i|we)"
)
_ADVERBS = r"(?:(?:really|strongly|generally|usually|always|much|personally|strictly|absolutely|only|also) )*"
_LIKING = (
    r"(?:prefer|avoid|dislike|hate|refuse to|can(?:'?t|not) (?:stand|eat)"
    r"|(?:don'?t|do not) (?:like|enjoy|eat|drink)|have an? (?:\w+ )?(?:preference for|aversion to))"
)
# A preference among things on the screen is steering.
_IN_GENERAL = (
    r"(?!(?:the|your?|its|his|her|their|how|what|where|when|which|option|approach|plan|version|idea|[b-d]|\d+"
    r"|both|either|all|everything|if|to see|to (?:go|start) with)\b|a\W*$|a,)"
)
_OPENINGS = (
    rf"{_FROM_NOW_ON}\b",
    r"in (?:the )?future,? (?:please|always|never|don'?t|do not|use)\b",
    rf"(?:{_ASKING} )?{_ALWAYS}",
    r"(?:don'?t|do not) ever \w",
    r"(?!(?:the|it|that|they|there|which|i)\b)(?:\S+ ){1,4}(?<=s )(?:should|must) (?:always|never) \w",
    rf"(?:i|we) {_ADVERBS}{_LIKING} {_IN_GENERAL}",
    r"i(?:'m| am) (?:\w+ly )?(?:allergic to|not a fan of(?! the)|(?:an? )?(?:strict )?veg(?:etari)?an\b)",
    r"i have an? (?:\w+ ){1,2}(?:allergy|intolerance)\b",
    rf"(?:we|i only) {_ADVERBS}(?:don'?t |do not |no longer )?use {_IN_GENERAL}",
    r"(?:our|my|the team's) (?:convention|policy|house style|preference) is\b",
    r"(?:whenever|every time|any ?time) you (?!need|want)[^,]+, (?!(?:it|the|i|you|we|there|this|that)\b)",
    rf"when(?:ever)? (?:you |\w+ing )[^,]+, (?:please )?{_ALWAYS}",
    r"(?:(?:we|you) (?:should|must)|let's|use|prefer) .*\bwhe(?:re?|n)ever (?:we can|you can|possible)",
    r"(?:let's make sure )?(?:we're using|we should (?:use|be using)) .* everywhere\b",
)
_RULE = _compile(
    rf"(?:{_SCOPE}[,:]? )?(?:please )?(?:{'|'.join(_OPENINGS)})",
    rf"{_SCOPE}[,:]? (?:please )?(?:use|prefer|avoid|don'?t|do not) ",
    r"(?:please )?(?:use|run|write|keep|put|make|add|stop|avoid|ask|reply|answer|don'?t|do not|no more|let's"
    r"|we(?:'ll| will| use| are|'re)|i want)\b"
    rf".* (?:{_FROM_NOW_ON}|ever again|{_ALL_PROJECTS})(?:,? please)?\W*$",
)
_LABEL = r"(?:(?:new |house |one |general |standing )?rules?|remember(?: this)?|for the record|keep in mind)"
_LABELLED = _compile(rf"(?:please )?(?:{_LABEL}:|remember that(?! time)) +(?=\w)")
_FILLER = _compile(
    r"(?:(?:ok(?:ay)?|also|and|but|so|oh|no|nope|yes|yeah|btw|by the way|fyi|note|important|actually|thanks"
    r"|great|good|hey|hi|one more thing|again|remember(?! t[oh]|:)|(?:that's )?wrong|just so you know|ps)\b"
    r"[,:.!]? +(?:[-–—] )?)*"
)
_CLAUSE_START = _compile(r"^", r", (?=(?:and|but|also) )", r"; | [-–—] ", r" (?=and (?:please )?from now on)")
_REQUEST_AT_END = _compile(
    r"(?:[,;]| [-–—]) (?:so |and )?(?:(?:can|could|would) you|what|how do|now|so(?! that))\b.*"
)
_FOR_ONE_TASK = _compile(
    r"\b(?:for now|right now|just now|for the moment|this (?:time|once|one)|today(?! on)|tonight|tomorrow|yet"
    r"|(?<!from )here|temporar\w+|currently|at the moment|until (?:i|we)|line \d+|maybe|perhaps|not sure"
    r"|(?:above|below)(?! \d)|i (?:think|guess)|(?:we|it) (?:might|could)|just kidding|in that case"
    rf"|(?:this|these|those)(?! {_PROJECT})|the (?:first|second|last|other) (?:one|option)|the latter)\b"
)
# Such a rule means nothing without the conversation.
_DANGLING = _compile(
    r"\b(?:always|never|ever|prefer|use|like|hate|avoid|on,?|don'?t) (?:[a-z]+(?<!s) )?"
    r"(?:it|that|them|so)\b(?! when| if)"
)
# After one of these, a bare "always" or "never" is a requirement of that task.
_TASK = _compile(
    r"(?:please |now |can you |let's )*(?:write|create|implement|build|generate|refactor|add|draft) "
)
# So is one in an option that the user picked under an agent's question, or after a slash command.
_ANSWER_OR_COMMAND = _compile(r"\\?> [^\n]*\?", r"/\w")
_BARE_ORDER = _compile(r"(?:always|never|don'?t ever) (?!.*(?:from now|going forward|again))")
_SENTENCE = re.compile(r"\S.*?(?:(?<!e\.g)(?<!i\.e)(?<!\bvs)(?<!etc)[.!?]+(?=\s|$)|$)")
_CONTINUATION = _compile(r"(?:because|otherwise|use|it breaks|they break)\b", r".*\binstead\b")

_BLOCK = _compile(
    r"(?ms:^[ \\]*(```|~~~).*?(?:^[ \\]*\1|\Z))",
    r'(?s:""".*?(?:"""|\Z))',
    r"(?ms:^ *<([\w-]++)[^<>\n]*+>.*?(?:</\2>|\Z))",
)
_QUOTATION = _compile(r'"[^"]*"', r"“[^”]*”|«[^»]*»|`[^`]*`", r"(?<!\w)['‘](?:[^'\n]|\b'\b)*+'")
_NOT_PROSE = _compile(r"\s{4}|\t", r"\s*\\?(?:[|#$+@{}\[<⏺⎿│]|//|/\*|--|\d\d:\d\d|\d{4}-\d\d)", r".*[{};]$")
_BULLET = _compile(r"\s*(?:[-*•]|\d+[.)]) +")
# These show that a message is a document, a program's prompt, or about a text that it includes.
_DOCUMENT = _compile(
    r"(?m:^\\?#{1,6} |^(?:from|subject|dear)\b:? \S+[@,])",
    r"(?m:^(?:you are (?:an?|the)|your (?:task|job|role)|act as|pretend|role-?play|imagine)\b)",
    r"\b(?:translate|proofread|rephrase|reword|summari[sz]e)\b.{0,20}(?:\b(?:this|following|above|below)\b|:)",
    r"\b(?:the above|(?:text|message|comment) above|pasted|copied|fix (?:the|my) (?:grammar|spelling))\b",
    r"\b(?:what do you (?:think|make) (?:of|about)|thoughts\?|do you agree|is (?:this|that) (?:true|good))",
)
# What follows is somebody else's words, or text to be worked on.
_INTRODUCTION = _compile(
    r"\b(?:says?|said|wrote|writes|reads|told (?:me|us)|according to|the following|as follows|quote)\b",
    r"\b(?:here(?:'s| is| are)|sent (?:me|us|this))\b",
    r"\b(?:got|found|received|read|look at|review|check|add|put|insert|explain|improve|edit) th(?:is|ese)\b",
    r":(?:\s|$)",
)
_OWN_INTRODUCTION = _compile(
    rf"{_FILLER.pattern}(?:(?:a few|some|two|three|my|our) )?"
    rf"(?:{_LABEL}|{_FROM_NOW_ON}|{_SCOPE}|note|important|one more thing|btw|fyi|ps|(?:that's )?wrong|no):"
)


def find_rules(message: str) -> list[Rule]:
    """Return the rules in the user's own words. Many rules in one message are a pasted list."""
    typed = _BLOCK.sub(lambda block: re.sub(r"[^\n]+", "> ", block[0]), message)
    prose = re.sub(r"(?m)^(?:> )?\n", "", typed)
    if len(prose) > _TYPED_CHARACTERS or _DOCUMENT.search(prose):
        return []
    rules, has_task = [], bool(_ANSWER_OR_COMMAND.match(message))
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
    blanked = _QUOTATION.sub(lambda found: re.sub(r"[^\n]", "_", found[0]), typed.replace("’", "'"))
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
        cue = _RULE.match(sentence, first)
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
