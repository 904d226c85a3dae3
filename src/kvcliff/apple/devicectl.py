"""Calling `xcrun devicectl`. Only its JSON answer counts, never its exit status."""

from __future__ import annotations

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kvcliff.apple.failures import DevicectlError, Failure, read_failure
from kvcliff.runners.program import Json

_SHORTEST_TIMEOUT_S = 5  # devicectl rejects less


def devicectl(verb: str, *arguments: str, timeout_s: float = 30, private: Sequence[str] = ()) -> Json:
    """The answer's `result`. The `private` strings are kept out of an error's message."""
    seconds = max(_SHORTEST_TIMEOUT_S, int(timeout_s))
    with tempfile.TemporaryDirectory(prefix="kvcliff-") as folder:
        answer = Path(folder, "answer.json")
        options = ["--timeout", str(seconds), "--json-output", str(answer)]
        try:
            said = subprocess.run(
                ["xcrun", "devicectl", *verb.split(), *options, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=seconds + 15,
            ).stdout.decode(errors="replace")
        except subprocess.TimeoutExpired:
            raise DevicectlError(Failure.TIMEOUT) from None
        return result_of(read_object(answer) or {}, said, private)


def result_of(answer: Json, said: str = "", private: Sequence[str] = ()) -> Json:
    if dig(answer, "info.outcome") != "success":
        raise read_failure(answer, said, private)
    result: Json = answer.get("result") or {}
    return result


def read_object(path: Path) -> Json | None:
    """None for a file that is absent or cut short."""
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return value if isinstance(value, dict) else None


def dig(value: Any, *paths: str) -> Any:
    """What stands at the first of the dotted paths that exists."""
    for path in paths:
        found = value
        for key in path.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        if found is not None:
            return found
    return None
