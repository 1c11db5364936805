"""Users' regular expressions. RE2 matches in linear time, so no pattern can hang a search."""

from typing import Any

from perdure._base import limits
from perdure._base.errors import InvalidInput
from perdure._base.validation import brief, checked_text


def compiled(pattern: str, *, by_line: bool = False) -> Any:
    """Compile a pattern. With `by_line`, ^ and $ match at each line, as in grep."""
    import re2

    checked_text(pattern, "The regular expression", limits.QUERY_CHARACTERS)
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        return re2.compile(f"(?m){pattern}" if by_line else pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").partition(":")[0]
        raise InvalidInput(
            f"The regular expression {brief(pattern)} cannot be used: {cause}. Put a backslash before "
            "punctuation to match it as it is; look-around and back-references are not supported."
        ) from None
