"""The items of a JSON array that is too large to load, one at a time.

ijson would give up the rest of a download at one bad byte, or at the second half of a surrogate pair, which
JavaScript leaves when it cuts a text.
"""

import json
import re
from collections.abc import Iterator
from io import TextIOWrapper
from typing import IO

from perdure._base.errors import InvalidInput
from perdure._base.limits import MB

# The longest record, with room for abandoned branches and escapes.
_ITEM_CHARACTERS = 128 * MB
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


def decoded(file: IO[bytes]) -> TextIOWrapper:
    encoding = json.detect_encoding(file.read(4))
    file.seek(0)
    return TextIOWrapper(file, encoding, errors="replace")


def items(file: IO[bytes]) -> Iterator[object]:
    """Memory follows the largest item. Raises InvalidInput on reaching a cut or damage."""
    stream, decoder = decoded(file), json.JSONDecoder(strict=False)
    text, position, count = stream.read(MB).lstrip(), 1, 0
    if not text.startswith("["):
        raise InvalidInput("It is not a JSON list of conversations. Download the export again.")
    while True:
        if between := _BETWEEN_ITEMS.match(text, position):
            position = between.end()
        if text.startswith("]", position):
            return
        try:
            item, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError):
            # Most likely the item goes on. Doubling what is held keeps the attempts linear in its size.
            text, position = text[position:], 0
            if len(text) >= _ITEM_CHARACTERS or not (more := stream.read(max(MB, len(text)))):
                raise InvalidInput(
                    f"Conversation {count + 1} is cut off, damaged or over {_ITEM_CHARACTERS // MB} MB, "
                    "so the rest was not read. Download the export again."
                ) from None
            text += more
        else:
            count += 1
            yield item
