"""Masking of passwords and keys in text: prose, commands, code and settings files.

A rule is compiled and tried only where one of its keywords occurs, which keeps a hook's start quick.
Every pattern is possessive or bounded, so time is linear. The rules know nothing about escapes. They run
again on the unescaped text, and what they find there is masked in the original.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

_Span = tuple[int, int]
_Match = re.Match[str]

_MASK = "[masked]"
# A command in JavaScript in JSON in JSON has four levels of escapes.
_ESCAPE_LEVELS = 4
_PASSES = 4
# How many characters a rule reads on either side of a match.
_CONTEXT = 200

_ESCAPE = (
    r"""\\(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|0[0-7]{0,2}|[abefnrtv"'`/\\])"""
    r"|%[0237][0-9A-F]|&(?:quot|apos|#\d{1,3});"
)
_ESCAPED = {"n": "\n", "r": "\r", "e": "\x1b", "quot": '"', "apos": "'"} | dict.fromkeys("abftv", " ")
# No rule reads across this.
_LINES_LEFT_OUT = ")\n"
_WITHIN_LINE = r"[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+"

_KEY_KINDS = "api access account app auth client encryption license master private secret signing"
_AFTER_KEY_KIND = "|".join(f"(?<={kind})|(?<={kind}[_-])" for kind in _KEY_KINDS.split())
_NAME = (
    r"(?i)(?P<word>(?P<password>pass(?:word|wd|phrase)|(?<=[_.-])(?:pass|pwd|pw)|(?<=[;?&])pwd)"
    rf"|secret|token|(?=key)(?:{_AFTER_KEY_KIND})key"
    r"|(?P<vague>credentials?|auth|(?<=_)(?-i:KEY)|(?<=[?&])sig|dockerconfigjson))"
    r"(?:[_-]?(?:\d{1,3}|base|data|dev|prod|production|staging|test|value))?"
)
# In prose, "API key" has a space.
_PROSE_NAME = _NAME.replace("[_-])", "[_ -])")
_NAME_KEYWORDS = ("pass", "pw", "secret", "token", "key", "credential", "auth", "sig=", "dockerconfigjson")
_QUOTED = (
    r"""(?P<quote>"{3}|'{3}|["'`])"""
    r"""(?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\n\\])){1,4096}+)(?=(?P=quote))"""
)
# Punctuation ends a bare value only where it plainly belongs to the command or the query around it.
_BARE = r"""["']?(?P<bare>(?:[^\s"'`,;&)}\\]|[,;&)}](?![\s"'`,;&)}\]\\]|:\s|:?$|[\w ]{1,32}=))++)"""
_VALUE = rf"(?:{_QUOTED}|{_BARE})"
_SIGN = r"(?P<sign>[ \t]*+(?::=|=>|: ?&?str(?:ing)? ?=|=(?!=)|:(?!:))[ \t]*+)"
_REST_OF_COMMAND = r"\b[^\n|;&]{0,200}?[ \t]"

_PLACEHOLDER = (
    r"\$(?:[{(].*|[A-Z_][A-Z0-9_]*|[a-z_]+|\d)|.*(?:\$\{\w|\{\{ ?[\w.]).*|[#$]?\{[\w.{ !\[\]]*\}*|<.*>"
    r"|(?:%\(?\w*\)?s:?)+|%\w+%|/\^.*|:?[*.…xX]+|[\w-]{0,12}(?:\.\.\.|…)|\[masked\]?\W*"
    r"|(?i:your[_ -][a-z_ -]+)"
)
_NOT_VALUES = (
    "none null nil undefined true false yes no str string bytes int bool boolean any text required optional "
    "await new"
)
_SECRET_WORD = r"(?i)pass|pwd|secret|token|key|cred|auth"

_KEY_START = r"(?:(?<![\w-])|(?<=\[\dm)|(?<=[\[;]\d\dm))"  # A terminal's colour code ends in a letter.
_KEY_SHAPES = {
    "AKIA ASIA": r"[A-Z0-9]{16}\b",  # AWS
    "ghp_ gho_ ghr_ ghs_ ghu_ github_pat_": r"\w{30,}+",
    "glpat- xapp- GOCSPX- ya29. hvs. pypi-AgE AGE-SECRET-KEY-": r"[\w-]{18,}+",
    "xox": r"[abeprs]-[\w-]{18,}+",  # Slack
    "sk-": r"(?=[\w-]{0,80}[A-Z0-9])[\w-]{24,}+",  # OpenAI, Anthropic and their imitators
    "sk_live_ sk_test_ rk_live_ rk_test_ whsec_ npm_ hf_ gsk_ xai- dop_v1_ shpat_ lin_api_": (
        r"[A-Za-z0-9]{24,}+"
    ),
    "AIza": r"[\w-]{35,}+",  # Google
    "SG.": r"[\w-]{20,}+\.[\w-]{20,}+",  # SendGrid
    "eyJ": r"[\w-]{8,}+\.[\w-]{2,}+(?:\.[\w-]*+)*\.[\w-]++",  # JSON Web Tokens
}

_BASE64 = "[A-Za-z0-9+/]"
# An RSA key of 8,192 bits has 100 rows. Longer Base64 is a picture or other data.
_KEY_ROWS = 120
_ROW_START = r"(?:(?<![A-Za-z0-9+/\\])|(?<=\\[nrt]))"
# What stands between two rows of a key: a line break, and the quotes or comment signs of the code around it.
_GAP = r"""(?:[\s"',#>]|\\{1,8}+[nr]|\+(?=\s)|b(?=["'])){1,80}+"""
_PUBLIC = r" (?:[A-Z0-9 ]{0,20}(?:CERTIFICATE|PUBLIC KEY|SIGNATURE|CRL|PARAMETERS)[A-Z ]{0,10})-----"


def mask(text: str) -> str:
    """Replace whatever looks like a secret with `[masked]`. The words around it and all line breaks stay."""
    # Masking one secret can uncover another that touches it.
    for _ in range(_PASSES):
        masked = _replace(text, _find_secrets(text, _ESCAPE_LEVELS))
        if masked == text:
            break
        text = masked
    return text


def mask_part(text: str, start: int, end: int) -> str:
    """Mask `text[start:end]`, also where a secret or its name begins before it or ends after it."""
    spans = _find_secrets(text, _ESCAPE_LEVELS)
    inside = [(max(a, start) - start, min(b, end) - start) for a, b in spans if a < end and b > start]
    return mask(_replace(text[start:end], inside))


def _replace(text: str, spans: Iterable[_Span]) -> str:
    merged: list[_Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    parts, position = [], 0
    for start, end in merged:
        parts += [text[position:start], re.sub(_WITHIN_LINE, _MASK, text[start:end])]
        position = end
    return "".join([*parts, text[position:]])


def _find_secrets(text: str, levels: int) -> Iterator[_Span]:
    # Only this letter changes its length in lower case.
    lower = text.replace("İ", "I").lower()
    for rule in _RULES:
        for keyword in rule.keywords:
            if keyword in lower and rule.needs in lower:
                yield from _apply(rule, keyword, text, lower)
    yield from _find_known_keys(text)
    yield from _find_key_blocks(text)
    yield from _find_key_rows(text)
    if levels and any(sign in text for sign in "\\%&"):
        plain, locate = _unescape(text)
        if plain:
            yield from ((locate(start), locate(end)) for start, end in _find_secrets(plain, levels - 1))


def _unescape(text: str) -> tuple[str, Callable[[int], int]]:
    """Undo one level of escapes, and keep only the lines that had any.

    The function gives the position in `text` of a position in the result.
    """
    parts: list[str] = []
    starts: list[int] = []
    origins: list[int] = []
    size = position = 0

    def add(part: str, origin: int) -> None:
        nonlocal size
        parts.append(part)
        starts.append(size)
        origins.append(origin)
        size += len(part)

    for escape in re.finditer(_ESCAPE, text):
        start = escape.start()
        first, last = text.find("\n", position, start), text.rfind("\n", position, start)
        if first < last:
            add(text[position : first + 1], position)
            add(_LINES_LEFT_OUT, first + 1)
            position = last + 1
        add(text[position:start] + _decode(escape[0]), position)
        position = escape.end()
    if parts:
        add(text[position:].partition("\n")[0], position)

    def locate(position: int) -> int:
        index = bisect_right(starts, position) - 1
        return origins[index] + position - starts[index]

    return "".join(parts), locate


def _decode(escape: str) -> str:
    code = escape[1:].removesuffix(";")
    if escape[0] == "%" or code[0] in "ux":
        return chr(int(code.lstrip("ux"), 16))
    if code[0] in "#0":
        return chr(int(code[1:]) if code[0] == "#" else int(code, 8))
    return _ESCAPED.get(code, code)


def _find_known_keys(text: str) -> Iterator[_Span]:
    for prefixes, rest in _KEY_SHAPES.items():
        for prefix in prefixes.split():
            if (position := text.find(prefix)) < 0:
                continue
            pattern = re.compile(_KEY_START + re.escape(prefix) + rest)
            while position >= 0:
                if match := pattern.match(text, position):
                    yield match.span()
                position = text.find(prefix, match.end() if match else position + 1)


def _find_key_blocks(text: str) -> Iterator[_Span]:
    """Find the Base64 after the first line of a private key, and before its last."""
    if "PRIVATE KEY" not in text:
        return
    label = r" [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    row = re.compile(rf"{_ROW_START}{_BASE64}{{16,}}+=*+")
    for block in re.finditer(rf"-----BEGIN{label}((?:[^-]|-(?!----)){{0,16000}}+)", text):
        yield from (one.span() for one in row.finditer(text, *block.span(1)) if _is_random(one[0]))
    last_row = re.compile(
        rf"(?:^|\n|\\n|{_BASE64}{{16}} )(?:{_GAP})?({_BASE64}{{2,76}}+=*+)(?:{_GAP})?\Z",
    )
    for end in re.finditer(rf"-----END{label}", text):
        last = last_row.search(text, max(0, end.start() - _CONTEXT), end.start())
        if last and len(last[1]) % 4 == 0:
            yield last.span(1)


def _find_key_rows(text: str) -> Iterator[_Span]:
    """Find Base64 that is wrapped as in a key file. The middle of a key has no other marker."""
    groups: list[list[_Span]] = []
    for run in re.finditer(rf"(?<!{_BASE64}){_BASE64}{{64,}}+", text):
        start, end = run.span()
        start += text[start - 1 : start] == "\\"
        if end - start in (64, 70, 76) and _is_random(run[0]) and not re.fullmatch("[0-9a-fA-F]+", run[0]):
            if not groups or not re.compile(_GAP).fullmatch(text, groups[-1][-1][1], start):
                groups.append([])
            groups[-1].append((start, end))
    for rows in groups:
        if len(rows) > _KEY_ROWS:
            continue
        start, end = rows[0][0], rows[-1][1]
        before, after = text[max(0, start - _CONTEXT) : start], text[end : end + _CONTEXT]
        if re.search(rf"-----BEGIN{_PUBLIC}{_GAP}\Z", before) or re.match(rf"[^-]*+-----END{_PUBLIC}", after):
            continue
        if len(rows) == 1 and (before.rpartition("\n")[2].strip() or after.partition("\n")[0].strip()):
            continue
        yield from rows
        if start < _CONTEXT and (first := re.fullmatch(rf"({_BASE64}++){_GAP}", before)):
            yield first.span(1)
        last = re.match(rf"""{_GAP}({_BASE64}{{1,76}}+=*+)(?![^\s"'\\])""", after)
        if last and (last[1].endswith("=") or _is_random(last[1])):
            yield end + last.start(1), end + last.end(1)


def _is_random(value: str) -> bool:
    """Tell generated text from words and from names in camel case."""
    if len(value) < 12 or not re.fullmatch(r"[\w+/=.:~-]+", value):
        return False
    if re.fullmatch(r"[0-9a-fA-F-]{20,}", value):
        return True
    in_words = sum(map(len, re.findall(r"[A-Z]?[a-z]{3,}|(?<![^\W_])[A-Z]{3,}+(?![^\W_])|[_.:-]", value)))
    return in_words < 0.7 * len(value) and bool(re.search("[A-Za-z]", value))


def _has_digit_or_symbol(value: str) -> bool:
    """Ordinary words have no digits or symbols inside them."""
    return len(value) >= 5 and bool(re.search(r"[\d!@#$%^*+=]", value.rstrip(".!?*").lstrip("*")))


def _get_value_group(match: _Match) -> str:
    return "quoted" if match.groupdict().get("quoted") else "bare"


def _get_value(match: _Match) -> str:
    return match[_get_value_group(match)]


def _get_line_before(match: _Match) -> str:
    """The text before a match on its line."""
    return match.string[max(0, match.start() - _CONTEXT) : match.start()].rpartition("\n")[2]


def _split_name(match: _Match) -> tuple[str, str]:
    """The text before the name in which the match starts, and that name up to its keyword's end."""
    before = _get_line_before(match)
    lead = before.rstrip("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-")
    return lead, before[len(lead) :] + match["word"]


def _is_literal(match: _Match) -> bool:
    return not re.fullmatch(_PLACEHOLDER, _get_value(match))


def _is_plausible(match: _Match) -> bool:
    """Whether the value could be the kind of secret that its name suggests."""
    value = _get_value(match)
    if not _is_literal(match) or value.lower() in _NOT_VALUES.split():
        return False
    if match["vague"]:
        return _is_random(value) or bool(re.fullmatch(r"[\w.@-]+:(?!//)[^\s:]*\d[^\s:]*", value))
    # Lexers and language models have tokens too, and theirs are short.
    return len(value) >= (1 if match["password"] else 8 if match["word"].lower() == "token" else 3)


def _is_assigned_secret(match: _Match) -> bool:
    """Tell `password: hunter2` and `DB_PASSWORD=hunter` from `password: str` and `token = next(tokens)`."""
    return _is_plausible(match) and (_is_secret_string(match) if match["quoted"] else _is_secret_word(match))


def _is_secret_string(match: _Match) -> bool:
    value, (lead, name) = _get_value(match), _split_name(match)
    # In `input("Password: ")` the quote closes a string.
    if lead.count(match["quote"]) % 2 and re.match(r"\)|\s*[+,%.;]\s|\.\w+\(|\s*\+\w+\+$", value):
        return False
    if _has_digit_or_symbol(value):
        return True
    is_message = value[0].isupper() and value.count(" ") >= 2 and match["word"].lower() in value.lower()
    names_a_variable = re.fullmatch(r"[A-Z]+(?:_[A-Z]+)+", value) and re.search(_SECRET_WORD, value)
    repeats_name = not match["password"] and value.lower().replace("-", "_") in name.lower()
    return not (is_message or names_a_variable or repeats_name)


def _is_secret_word(match: _Match) -> bool:
    """Decide about a value without quotes, which is data in a settings file and a variable in code."""
    value, sign, lead = _get_value(match), match["sign"], _split_name(match)[0]
    after = match.string[match.end() : match.end() + _CONTEXT].partition("\n")[0]
    if re.match(r"(?:os|process|self|this|exports|settings|config)\.[A-Za-z_]", value):
        return False
    if match["word"].isupper() and sign == "=":
        return True
    ends_line = re.fullmatch(r"\s*|\s+#.*", after) and not value.endswith(".")
    if match["password"] and sign.strip() == ":" and ends_line and _is_dotted_phrase(value):
        return True
    # A call, a subscript, an attribute or the start of a structure.
    if re.match(r"[\[({|>]|[!&*]*+[A-Za-z_][\w.:?]*+(?:[(\[<]|\)[.\[])", value) or re.fullmatch(
        r"[!&*]*+[A-Za-z_]++(?:\??\.[A-Za-z_]++)++\W*|[fbr]{1,2}", value
    ):
        return False
    # A type such as `Ed25519PrivateKey`.
    if re.fullmatch(r"[A-Za-z_][\w.]{0,80}Key(?:[A-Z][a-z]{1,12})?[):]*", value):
        return False
    if _has_digit_or_symbol(value) or (len(value) >= 20 and _is_random(value)):
        return True
    if value.startswith("_") or match["word"].lower() in value.lower() or after.startswith((",", ")")):
        return False
    if "=" in sign and lead.endswith(("self.", "this.", ", ", "(")):
        return False
    if sign == "=":
        return True
    return bool(match["password"] and ends_line and "_" not in value)


def _is_dotted_phrase(value: str) -> bool:
    """Tell `Summer.Time` from an attribute or a type, such as `user.name` or `Types.String`."""
    if not re.fullmatch(r"[A-Z][a-z]++(?:\.[A-Z][a-z]++)++", value) or re.search(_SECRET_WORD, value):
        return False
    return value.rpartition(".")[2].lower() not in _NOT_VALUES.split()


def _is_markdown_secret(match: _Match, *, stands_alone: bool) -> bool:
    """A plain word counts only as a password, and only if nothing else is on its line."""
    value = _get_value(match)
    if not _is_plausible(match) or re.search(r"\w[(\[]|^[(\[]|://", value):
        return False
    if _has_digit_or_symbol(value) or (len(value) >= 20 and _is_random(value)):
        return " " not in value or bool(match["password"])
    is_word = re.fullmatch(r"\w[\w.-]*\w|\w", value) and not re.search(_SECRET_WORD, value)
    return bool(match["password"] and stands_alone and is_word)


def _is_bold_label_secret(match: _Match) -> bool:
    rest = match.string[match.end() : match.end() + _CONTEXT].partition("\n")[0]
    return _is_markdown_secret(match, stands_alone=not rest.strip("`'\" \t\r"))


def _is_table_secret(match: _Match) -> bool:
    before = _get_line_before(match)
    rest, _, below = match.string[match.end() : match.end() + _CONTEXT].partition("\n")
    is_header = re.match(r"[ \t]*\|[ :]*-", below)
    if is_header or not before.lstrip().startswith("|"):
        return False
    return _is_markdown_secret(match, stands_alone=before.count("|") == 1 and not rest.strip())


def _is_default_secret(match: _Match) -> bool:
    """Whether it is the fallback for an environment variable, as in `process.env.API_KEY || "abc"`."""
    is_variable = re.search(r"""(?i)env(?:iron)?(?:\.get)?(?:\.|[\[(]["'])$""", _split_name(match)[0])
    return bool(is_variable) and _is_plausible(match) and _is_secret_string(match)


def _is_paired_secret(match: _Match) -> bool:
    """Tell `define("DB_PASSWORD", "hunter2")` from two names in a list."""
    is_call = match["call"] or re.search(r"""(?i)(?:define|set|put|env)\w*\(["']$""", _split_name(match)[0])
    return (
        bool(is_call)
        and _is_plausible(match)
        and _has_digit_or_symbol(_get_value(match))
        and " " not in _get_value(match)
    )


def _is_field_secret(match: _Match) -> bool:
    field = re.search(r"""(?i)(?:name|key)["']? ?[:=] ?["']?[\w.:]*$""", _split_name(match)[0])
    return bool(field) and _is_plausible(match)


def _is_block_secret(match: _Match) -> bool:
    return not match["vague"] and bool(re.fullmatch(r"""[\s"'-]*""", _split_name(match)[0]))


def _is_flag_value(match: _Match) -> bool:
    """In prose a flag is followed by a word, as in `the --password option`."""
    prose = (
        "a an and are argument as can flag flags for from if in is of on option options or requires that the "
        "to was when with"
    )
    name = _split_name(match)[1]
    if not name.startswith("--") or name.startswith("--no-") or (match["listed"] and not match["quoted"]):
        return False
    is_vague = match["vague"] and not _is_plausible(match)
    return _is_literal(match) and not is_vague and _get_value(match).rstrip(".:") not in prose.split()


def _is_prose_secret(match: _Match) -> bool:
    value = _get_value(match)
    if not _is_literal(match) or re.search(r"\w[(\[]|^[(\[]|^\w+=$", value):
        return False
    if match["quote"] in ("'", '"') and _get_line_before(match).count(match["quote"]) % 2 == 0:
        return match[0].lower().startswith("pass") or _has_digit_or_symbol(value)
    return _has_digit_or_symbol(value) and " " not in value and "=" not in value.rstrip("=")


def _is_credential(match: _Match) -> bool:
    return _is_literal(match) and (_has_digit_or_symbol(_get_value(match)) or len(_get_value(match)) >= 20)


def _find_value(match: _Match) -> Iterator[_Span]:
    yield match.span(_get_value_group(match))


def _find_block_lines(match: _Match) -> Iterator[_Span]:
    """Find the lines of a YAML block scalar: those that are indented further than its name."""
    depth = len(_split_name(match)[0].rstrip("\"'"))
    line, position = re.compile(r"\r?\n( *+)([^\r\n]*+)"), match.end()
    while (found := line.match(match.string, position)) and (len(found[1]) > depth or not found[2]):
        if found[2] and not re.fullmatch(rf"{_PLACEHOLDER}|-----[A-Z ]+-----", found[2]):
            yield found.span(2)
        position = found.end()


class _Rule(NamedTuple):
    keywords: tuple[str, ...]
    """In lower case. The pattern is tried at the start of each."""
    pattern: str
    applies: Callable[[_Match], bool] = _is_literal
    find: Callable[[_Match], Iterator[_Span]] = _find_value
    needs: str = ""
    """The rule is skipped, and not compiled, unless the text also contains this. In lower case."""


def _apply(rule: _Rule, keyword: str, text: str, lower: str) -> Iterator[_Span]:
    pattern, position = re.compile(rule.pattern), 0
    while (position := lower.find(keyword, position)) >= 0:
        if not (match := pattern.match(text, position)):
            position += 1
        elif rule.applies(match):
            spans = list(rule.find(match))
            yield from spans
            position = max(match.end(), spans[-1][1] if spans else 0)
        else:
            # A value that is no secret may hold one. Only its end is read again, to keep time linear.
            position = max(position + 1, match.end() - _CONTEXT)


_RULES = (
    _Rule(("://",), r"""://[^\s/:"']{0,256}+:(?!\d{1,5}[/?,])(?P<bare>[^\s/"'$][^\s/"']{0,255})@"""),
    _Rule(("://",), r"://(?P<bare>\w{32,256}+)(?::[\w-]{0,20}+)?@"),
    _Rule(("hooks.slack.com/",), r"hooks\.slack\.com/services/(?P<bare>[\w/]{20,}+)"),
    _Rule(("/api/webhooks/",), r"/api/webhooks/\d{10,24}+/(?P<bare>[\w-]{40,}+)"),  # Discord
    _Rule(
        ("authorization",),
        r"""(?i)authorization["']?\]?[ \t]*+[:=,][ \t]*+["']?(?:basic|bearer|token|apikey)[ \t]++"""
        r"(?P<bare>[\w.~+/=:-]{6,}+)",
    ),
    _Rule(("bearer",), r"(?i)\bbearer[ \t]++(?P<bare>[\w.~+/=-]{8,}+)", _is_credential),
    _Rule(("cookie:",), r"""(?i)cookie:[ \t]*+[\w.-]{1,64}+=(?P<bare>[^\r\n"'\\]{8,}+)"""),
    _Rule(_NAME_KEYWORDS, rf"""{_NAME}(?:["']\]?)?{_SIGN}(?:[bru@](?=["']))?{_VALUE}""", _is_assigned_secret),
    _Rule(
        _NAME_KEYWORDS,
        rf"""{_NAME}(?:["'], ?|(?<!_pass)(?P<call>\()){_QUOTED}""",
        _is_paired_secret,
    ),
    _Rule(("pass",), rf"(?i)pass(?:word|wd|phrase) ?[=!]==? ?{_QUOTED}"),
    # A name and its value in two fields, as in Kubernetes and in .NET's settings.
    _Rule(
        _NAME_KEYWORDS,
        rf"""{_NAME}["']?,?\s{{1,80}}+["']?value["']?[ \t]*+[:=][ \t]*+{_VALUE}""",
        _is_field_secret,
    ),
    # Markdown: a bold label, and a table row.
    _Rule(_NAME_KEYWORDS, rf"{_PROSE_NAME}(?::\*\*|\*\*:)[ \t]++{_VALUE}", _is_bold_label_secret, needs="**"),
    _Rule(
        _NAME_KEYWORDS,
        rf"{_PROSE_NAME}[*`]{{0,2}}+[ \t]*+\|[ \t]*+`?(?P<bare>[^\s|`]{{1,4096}}+)`?[ \t]*+\|",
        _is_table_secret,
        needs="|",
    ),
    _Rule(
        _NAME_KEYWORDS,
        rf"""{_NAME}(?:["'][\])])?[ \t]*+(?:\|\||\?\?|or )[ \t]*+{_QUOTED}""",
        _is_default_secret,
        needs="env",
    ),
    # An XML element.
    _Rule(
        _NAME_KEYWORDS,
        rf"{_NAME}(?:[ \t][^<>\n]{{0,200}}+)?>\s{{0,80}}+(?:<!\[CDATA\[)?"
        r"(?!\\)(?P<bare>(?:(?!\]\]>)[^<\r\n]){1,4096}+)(?:\]\]>)?\s{0,80}+</[\w:.-]{0,64}?(?P=word)",
        _is_plausible,
    ),
    _Rule(
        _NAME_KEYWORDS,
        rf"""{_NAME}["']?:[ \t]++[|>][-+\d]{{0,2}}+[ \t]*+(?:#[^\r\n]{{0,200}}+)?(?=\r?\n)""",
        _is_block_secret,
        _find_block_lines,
    ),
    _Rule(_NAME_KEYWORDS, rf"""{_NAME}(?:[ \t]++|(?P<listed>["'], ?))(?!["']?-){_VALUE}""", _is_flag_value),
    _Rule(
        ("pass", "secret", "token", "key", "identified by"),
        rf"(?i)(?:(?:pass(?:word|wd|phrase)|secret|token|(?:{_AFTER_KEY_KIND})key)"
        rf"(?: for \S{{1,64}})?(?: is| to| was)?|(?<=api )key is|identified by)"
        rf"(?:(?<!word)(?<!token)(?<!secret)(?<!key):)? {_VALUE}",
        _is_prose_secret,
    ),
    _Rule(
        ("mysql", "mariadb", "sshpass", "docker", "podman", "az login", "redis-cli", "curl", "mongo"),
        rf"\b(?:(?:mysql\w{{0,8}}|mariadb){_REST_OF_COMMAND}-p|sshpass -p ?"
        rf"|(?:(?:docker|podman|az) login|mongo\w{{0,8}}){_REST_OF_COMMAND}-p "
        rf"|redis-cli{_REST_OF_COMMAND}-a "
        rf"""|curl{_REST_OF_COMMAND}(?:-u ?|--user[ =])["']?[^\s:]{{0,128}}+:){_VALUE}""",
    ),
)
