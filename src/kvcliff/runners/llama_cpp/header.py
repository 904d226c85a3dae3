"""The size of a GGUF model's attention heads, from the start of its file. Standard library only."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import IO, Any

# By the type numbers of the GGUF specification, which gives 8 to strings and 9 to arrays.
_SCALARS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9


def head_sizes(model: Path) -> dict[str, int]:
    """The width of a `k` and of a `v` head. Empty where the file does not say: llama.cpp then decides."""
    try:
        with model.open("rb") as stream:
            magic, _, _, count = struct.unpack("<4sIQQ", stream.read(24))
            pairs = range(count if magic == b"GGUF" else 0)
            keys = {_value(stream, _STRING): _value(stream, _scalar(stream, "I")) for _ in pairs}
        family = keys["general.architecture"]
        usual = keys[f"{family}.embedding_length"] // keys[f"{family}.attention.head_count"]
        return {side[0]: keys.get(f"{family}.attention.{side}_length", usual) for side in ("key", "value")}
    except (struct.error, KeyError, TypeError, ArithmeticError, MemoryError):
        return {}


def _scalar(stream: IO[bytes], code: str) -> Any:
    return struct.unpack(f"<{code}", stream.read(struct.calcsize(code)))[0]


def _value(stream: IO[bytes], kind: int) -> Any:
    if kind == _STRING:
        return stream.read(_scalar(stream, "Q")).decode(errors="replace")
    if kind == _ARRAY:
        inner = _scalar(stream, "I")
        return [_value(stream, inner) for _ in range(_scalar(stream, "Q"))]
    return _scalar(stream, _SCALARS[kind])
