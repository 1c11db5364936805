"""Masking of passwords and keys in captured text, before any of it is written.

Every pattern is possessive or bounded, so time is linear. A pattern is compiled and run only on a line that
holds one of its cue words, which keeps a hook's start short.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

_MASK = "[masked]"

_PASSWORD = r"pass(?:word|wd|phrase)|(?<=[_.-])(?:pass|pwd|pw)|(?<=[;?&])pwd"
_NAME = (
    rf"(?P<word>(?P<password>{_PASSWORD})|secret|token|credentials?|(?<=_)auth"
    r"|(?:api|access|account|app|auth|client|encryption|license|master|private|secret|signing)[_-]?key)"
    r"(?:[_-]?(?:\d{1,3}|base|data|dev|prod|production|staging|test|value))?"
)
_CUES = ("pass", "pw", "secret", "token", "credential", "_auth", "key")
_QUOTED = (
    r"""(?P<quote>\\?["'`])"""
    r"""(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n\\])){1,4096}+)(?=(?P=quote))"""
)
# Punctuation ends a bare value only where it plainly belongs to the command or the query around it.
_BARE = r"""["']?(?P<bare>(?:[^\s"'`,;&)}\\]|[,;&)}](?![\s"'`,;&)}\]]|$|[\w ]{1,32}=))++)"""
_VALUE = rf"(?:{_QUOTED}|{_BARE})"
_REST_OF_COMMAND = r"\b[^\n|;&]{0,200}?\s"

_KEY_SHAPES = (
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"(?:gh[oprsu]_|github_pat_)\w{30,}+",
    r"(?:glpat-|xox[abeprs]-|xapp-|GOCSPX-|ya29\.|hvs\.|pypi-AgE|AGE-SECRET-KEY-)[\w-]{18,}+",
    r"sk-(?=[\w-]{0,80}[A-Z0-9])[\w-]{24,}+",  # OpenAI, Anthropic and their imitators
    r"(?:[rs]k_(?:live|test)_|whsec_|npm_|hf_|gsk_|xai-|dop_v1_|shpat_|lin_api_)[A-Za-z0-9]{24,}+",
    r"AIza[\w-]{35}",  # Google
    r"SG\.[\w-]{20,}+\.[\w-]{20,}+",  # SendGrid
    r"eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w.-]*[\w-]",  # JSON Web Tokens
    r"(?<=hooks\.slack\.com/services/)[\w/]{20,}+",
)
_KEY_SHAPE = rf"(?<![\w-])(?:{'|'.join(_KEY_SHAPES)})"
_KEY_BLOCK = r"(-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----)((?:[^-]++|-(?!----))*+)(?=(-----END)?)"
_PLACEHOLDER = (
    r"\$(?:[{(].*|[A-Z_][A-Z0-9_]*|[a-z_]+|\d)|\{[\w.{ ]*\}*|<.*>|%\(?\w*\)?s|[*.…xX]+|\[masked\]?\W*"
)
_NOT_VALUES = (
    "none null nil undefined true false yes no str string bytes int bool any text required optional await new"
)


def mask(text: str) -> str:
    """Replace whatever looks like a secret with `[masked]`, and leave the words around it."""
    if "PRIVATE KEY" in text:
        text = re.sub(_KEY_BLOCK, _mask_key_block, text)
    text = re.sub(_KEY_SHAPE, _MASK, text)
    has_cue = re.compile(_ANY_CUE).search
    return "\n".join(_mask_line(line) if has_cue(line.lower()) else line for line in text.split("\n"))


def _mask_line(line: str) -> str:
    lower = line.lower()
    for rule in _RULES:
        if any(cue in lower for cue in rule.cues):
            line = re.sub(rule.pattern, rule.replace, line)
    return line


def _mask_key_block(match: re.Match[str]) -> str:
    """Without its last line nobody can tell where a block ends, so then only its Base64 goes."""
    opening, body, closed = match.groups()
    body, lines = re.subn(r"[A-Za-z0-9+/=]{24,}+", _MASK, body)
    return f"{opening}{_MASK if closed and lines else body}"


def _value_group(match: re.Match[str]) -> str:
    return "quoted" if match.groupdict().get("quoted") else "bare"


def _value(match: re.Match[str]) -> str:
    return match[_value_group(match)]


def _is_literal(match: re.Match[str]) -> bool:
    return not re.fullmatch(_PLACEHOLDER, _value(match))


def _looks_made_up(value: str) -> bool:
    """Words have no digits or signs inside them."""
    return len(value) >= 5 and bool(re.search(r"[\d!@#$%^*+=]", value.rstrip(".!?*")))


def _is_assigned_secret(match: re.Match[str]) -> bool:
    """Tell `password: hunter2` and `DB_PASSWORD=hunter` from `password: str` and `token = next(tokens)`."""
    value, sign = _value(match), match["sign"]
    if not _is_literal(match) or value.lower() in _NOT_VALUES.split():
        return False
    # Lexers and language models have tokens too, and theirs are short.
    if match["word"].lower() == "token" and len(value) < 8:
        return False
    if match["quoted"]:
        return True
    if match["word"].isupper() and sign == "=":
        return not re.match(r"os\.|process\.env", value)
    # A call, a subscript, an attribute or the start of a structure.
    if re.match(r"[\[({|>]|[A-Za-z_][\w.:]*+[(\[<]|[A-Za-z_]++(?:\.[A-Za-z_]++)++\W*$", value):
        return False
    if _looks_made_up(value) or (len(value) >= 20 and re.search(r"[/+]|[A-Z]{2}[a-z]", value)):
        return True
    after = match.string[match.end() : match.end() + 1]
    if sign == "=":
        return after not in (",", ")")
    names_a_variable = "_" in value or match["word"].lower() in value.lower() or value.endswith(".")
    return bool(match["password"]) and after in ("", "\r") and not names_a_variable


def _is_flag_value(match: re.Match[str]) -> bool:
    """In prose a flag is followed by a word, as in `the --password option`."""
    prose = "a an and are argument as can flag for from if in is of on option or that the to was when with"
    return _is_literal(match) and _value(match).rstrip(".:") not in prose.split()


def _is_spoken_secret(match: re.Match[str]) -> bool:
    return _is_literal(match) and (match["quote"] in ("'", '"') or _looks_made_up(_value(match)))


def _is_credential(match: re.Match[str]) -> bool:
    return _is_literal(match) and (_looks_made_up(_value(match)) or len(_value(match)) >= 20)


class _Rule(NamedTuple):
    cues: tuple[str, ...]
    pattern: str
    applies: Callable[[re.Match[str]], bool] = lambda _: True

    def replace(self, match: re.Match[str]) -> str:
        if not self.applies(match):
            return match[0]
        start, end = match.span(_value_group(match))
        return match.string[match.start() : start] + _MASK + match.string[end : match.end()]


_RULES = (
    _Rule(("://",), r"""://[^\s/:"']{0,256}+:(?!\d{1,5}[/?])(?P<bare>[^\s/"'$][^\s/"']{0,255})@"""),
    _Rule(
        ("authorization",),
        r"""(?i)authorization\\?["']?\]?[ \t]*+[:=,][ \t]*+\\?["']?(?:basic|bearer|token|apikey)[ \t]++"""
        r"(?P<bare>[\w.~+/=:-]{6,}+)",
    ),
    _Rule(("bearer",), r"(?i)\bbearer[ \t]++(?P<bare>[\w.~+/=-]{8,}+)", _is_credential),
    _Rule(("cookie:",), r"""(?i)\bcookie:[ \t]*+[\w.-]{1,64}+=(?P<bare>[^\n"']++)"""),
    _Rule(
        _CUES,
        rf"""(?i){_NAME}(?:\\?["']\]?)?(?P<sign>[ \t]*+(?::=|=>|: ?str ?=|=(?!=)|:(?!:))[ \t]*+)"""
        rf"""(?:[bru](?=["']))?{_VALUE}""",
        _is_assigned_secret,
    ),
    _Rule(
        _CUES,
        rf"""(?i)(?<![\w-])--(?!no-)[\w-]{{0,40}}?{_NAME}(?:[ \t]++|["'], ?)(?!["']?-){_VALUE}""",
        _is_flag_value,
    ),
    _Rule(
        (*_CUES, "identified by"),
        rf"(?i)(?:{_NAME}(?: for \S{{1,64}})?(?: is| to| was)?|api key is|identified by):? {_VALUE}",
        _is_spoken_secret,
    ),
    _Rule(
        ("mysql", "mariadb", "sshpass", "login", "redis-cli", "curl", "mongo"),
        rf"\b(?:(?:mysql\w{{0,8}}|mariadb){_REST_OF_COMMAND}-p|sshpass -p ?"
        rf"|(?:(?:docker|podman|az) login|mongo\w{{0,8}}){_REST_OF_COMMAND}-p "
        rf"|redis-cli{_REST_OF_COMMAND}-a "
        rf"""|curl{_REST_OF_COMMAND}(?:-u ?|--user[ =])["']?[^\s:]{{0,128}}+:){_VALUE}""",
        _is_literal,
    ),
)
_ANY_CUE = "|".join(dict.fromkeys(cue for rule in _RULES for cue in rule.cues))
