"""Users' regular expressions. RE2 matches in linear time, so no pattern can hang a search."""

import re
from typing import Any

from perdure._base.errors import InvalidInput
from perdure._base.validation import abridged

_CLASS_OR_ESCAPE = r"(?s)\\Q.*?(?:\\E|$)|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\]|\\."
_LETTERS = r"\pL\pM\pN_"


def _with_all_letters(match: re.Match[str]) -> str:
    r"""RE2's own \w is ASCII alone, and users expect it to match é as it does in Python and ripgrep."""
    if match[0].startswith("["):
        return re.sub(r"\\.", lambda escape: _LETTERS if escape[0] == r"\w" else escape[0], match[0])
    return {r"\w": f"[{_LETTERS}]", r"\W": f"[^{_LETTERS}]"}.get(match[0], match[0])


def compiled(pattern: str, *, by_line: bool = False) -> Any:
    """Compile a pattern. With `by_line`, ^ and $ match at each line, as in grep."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    widened = re.sub(_CLASS_OR_ESCAPE, _with_all_letters, pattern)
    try:
        return re2.compile(f"(?m){widened}" if by_line else widened, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").partition(":")[0]
        raise InvalidInput(
            f"The regular expression {abridged(pattern)} cannot be used: {cause}. Put a backslash before "
            "punctuation to match it as it is; look-around and back-references are not supported."
        ) from None
