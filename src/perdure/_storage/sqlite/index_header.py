"""The header that ends an index file. It loads no numpy, so that a write can afford to read it."""

import json
import os
import struct
from typing import Any

from xxhash import xxh3_64_intdigest as checksum

_MAGIC = b"PRDUidx1"
_END = struct.Struct("<QQ8s")  # The header's length and checksum, and the magic.


class BadIndexFile(OSError):
    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"The index file {path} is damaged: {cause}.")
        self.path = path


def pack_header(header: dict[str, Any]) -> bytes:
    text = json.dumps(header).encode()
    return text + _END.pack(len(text), checksum(text), _MAGIC)


def read_header(descriptor: int, path: str) -> dict[str, Any]:
    def read(size: int, end: int) -> bytearray:
        if size > end:
            raise BadIndexFile(path, "its header is lost")
        read_into(memoryview(data := bytearray(size)), descriptor, path, end - size)
        return data

    end = os.fstat(descriptor).st_size
    length, expected, magic = _END.unpack(read(_END.size, end))
    if magic != _MAGIC or checksum(text := read(length, end - _END.size)) != expected:
        raise BadIndexFile(path, "its header is lost")
    header: dict[str, Any] = json.loads(text)
    return header


def read_into(data: memoryview, descriptor: int, path: str, offset: int) -> None:
    while data:
        try:
            count = os.preadv(descriptor, [data], offset)
        except OSError as error:
            raise BadIndexFile(path, f"it cannot be read ({error.strerror})") from error
        if not count:
            raise BadIndexFile(path, "it is cut short")
        data, offset = data[count:], offset + count
