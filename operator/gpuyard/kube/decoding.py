"""Decoding the API server's JSON, which may be nested far deeper than Python can follow.

Anyone who may write a pod template can store such an object, and it must not end a listing or a watch.
"""

import json
import re
from typing import Any

from pydantic_core import from_json

MAX_DEPTH = 128
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def decode(data: bytes) -> Any:
    """Faster than json.loads, and objects share their repeated keys and short values."""
    try:
        return from_json(data)
    except ValueError:
        return json.loads(_shallow(data))


def _shallow(data: bytes) -> bytes:
    """The same JSON, with the lists and mappings that lie deeper than MAX_DEPTH emptied."""
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[1]:
            depth += 1
            if depth == MAX_DEPTH + 1:
                kept.append(data[start : token.end()])
        elif token[2]:
            if depth == MAX_DEPTH + 1:
                start = token.start()
            depth -= 1
    return b"".join([*kept, data[start:]])


def prune(obj: dict[str, Any]) -> None:
    """The same, in place, for an object that a library has decoded."""
    level: list[Any] = [obj]
    for _ in range(MAX_DEPTH):
        children = (child for part in level for child in (part.values() if isinstance(part, dict) else part))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            break
    for part in level:
        part.clear()
