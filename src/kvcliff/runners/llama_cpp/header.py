"""The size of a GGUF model's attention heads, from the start of its file. Standard library only."""

from __future__ import annotations

from pathlib import Path

from kvcliff._util.gguf_header import read_header


def head_sizes(model: Path) -> dict[str, int]:
    """The width of a `k` and of a `v` head. Empty where the file does not say: llama.cpp then decides."""
    try:
        keys = read_header(model).keys
        family = keys["general.architecture"]
        usual = keys[f"{family}.embedding_length"] // keys[f"{family}.attention.head_count"]
        return {side[0]: keys.get(f"{family}.attention.{side}_length", usual) for side in ("key", "value")}
    except (ValueError, KeyError, TypeError, ArithmeticError):
        return {}
