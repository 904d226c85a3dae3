"""Removing what identifies a person or a device from text that will be shared."""

import contextlib
import getpass
import math
import os
import re
import socket
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

REDACTED = "[redacted]"

_SECRET_VARIABLE = re.compile(r"TOKEN|SECRET|PASSWORD|API_?KEY", re.IGNORECASE)
# Account and host names that say nothing about anyone, and that logs use as ordinary words.
_ANONYMOUS = {"root", "user", "admin", "runner", "test", "mobile", "localhost", "mac", "iphone", "device"}
_DISTINCTIVE_LENGTH = 8

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_HOME_FOLDER = re.compile(r"(?:\\?/(?:Users|home)\\?/|\b[A-Z]:\\+Users\\+)[^/\\\s\"':,;)]+")
_PRIVATE_SHAPES = re.compile(
    r"\bhf_[A-Za-z0-9]{8,}|\b(?:gh[pousr]|github_pat)_\w{20,}"
    r"|\b[\w-]{1,80}\.coredevice\.local\b"
    r"|\b[0-9A-Fa-f]{8}-[0-9A-Fa-f]{16}\b"  # a UDID
    r"|\b[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}\b"
    r"|\b(?:[A-Z]\w{0,30} ){0,2}\w{1,30}(?:['\u2019]|\\u2019)s (?:iPhone|iPad|MacBook|iMac|Mac)\b"
    r"|(?<![\w.+-])[\w.+-]{1,64}@[A-Za-z][\w-]{0,62}(?:\.[\w-]{1,63}){0,5}\.[A-Za-z]{2,10}\b"
)
_LABELLED = re.compile(
    r"(\bBearer +|\b(?:serial(?:[ _]?number)?|udid|ecid|device[ _]?name|crashReporterKey"
    r"|(?:access|auth|api|hf|hub|refresh|session)_token|password|api[_-]?key)"
    r"\\?[\"']? {0,3}[:=] {0,3}\\?[\"']?)"
    r"(?:(?<=\")[^\"\\\n\[]{1,200}(?=\\?\")|[\w.~+/=-]{7,})",
    re.IGNORECASE,
)


def redact(text: str, private: Iterable[str] = ()) -> str:
    """Removes the `private` strings, this account's own, and whatever has the shape of an id or a key."""
    text = text.encode(errors="replace").decode()  # JSON can carry half of a surrogate pair
    text = _COLOUR.sub("", text)  # a code would hide where a word starts
    text = _without(_without_home_folders(text), [*private, *_own_secrets()])
    return _LABELLED.sub(lambda match: match[1] + REDACTED, _PRIVATE_SHAPES.sub(REDACTED, text))


def redact_values(value: Any, private: Sequence[str] = ()) -> Any:
    """`redact` for every string in a JSON value. A number that JSON cannot hold becomes null."""
    if isinstance(value, dict):
        return {redact(key, private): redact_values(item, private) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_values(item, private) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return redact(value, private) if isinstance(value, str) else value


def redact_version(text: str, private: Iterable[str]) -> str:
    """Gentler, for a build or a revision: two that differ must stay different."""
    distinctive = [each for each in private if len(each) >= _DISTINCTIVE_LENGTH]
    return _without(_without_home_folders(text), distinctive)


def _without_home_folders(text: str) -> str:
    home = os.environ.get("HOME", "").rstrip("/")
    if home:
        text = re.sub(rf"(?<![\w~]){re.escape(home)}(?![\w-])", "~", text)
    return _HOME_FOLDER.sub("~", text)


def _without(text: str, strings: Iterable[str]) -> str:
    patterns = [
        re.escape(each) if len(each) >= _DISTINCTIVE_LENGTH else rf"(?<![^\W_]){re.escape(each)}(?![^\W_])"
        for each in sorted({each.strip() for each in strings}, key=len, reverse=True)
        if len(each) >= 3
    ]
    return re.sub("|".join(patterns), REDACTED, text, flags=re.IGNORECASE) if patterns else text


def _own_secrets() -> list[str]:
    secrets = [
        value
        for name, value in os.environ.items()
        if _SECRET_VARIABLE.search(name) and len(value) >= _DISTINCTIVE_LENGTH and not value.isdigit()
    ]
    names = [socket.gethostname(), socket.gethostname().partition(".")[0]]
    with contextlib.suppress(OSError, KeyError):
        names.append(getpass.getuser())
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        hub_home = os.environ.get("HF_HOME") or Path.home() / ".cache" / "huggingface"
        secrets.append(Path(os.environ.get("HF_TOKEN_PATH") or Path(hub_home) / "token").read_text())
    return secrets + [name for name in names if name.lower() not in _ANONYMOUS]
