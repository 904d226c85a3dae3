"""The runtime's guard: a constant past which no cache may grow on iOS. It has no switch."""

from __future__ import annotations

import re
from pathlib import Path

from kvcliff.errors import KvcliffError

_NAME = "iosDynamicKVCapacityCap"
_DECLARED = re.compile(rf"^([^/\n]*\b(?:let|var) +{_NAME}\b)(.*)$".encode(), re.MULTILINE)
_PLAIN_VALUE = re.compile(rb"\s*(?::\s*Int\s*)?=\s*(\d[\d_]*)\s*(?://.*)?")
_LIFTED = 1 << 30  # past any context, with room to add to it


def guard_cap(checkout: Path) -> int | None:
    """None unless the source declares the cap once, as a plain number."""
    found = _declarations(checkout)
    value = _PLAIN_VALUE.fullmatch(found[0][1][2]) if len(found) == 1 else None
    return int(value[1].replace(b"_", b"")) if value else None


def lift_guard(checkout: Path, runtime: str) -> None:
    """Stops at any doubt: a guard that stayed on would be filed as `guard off`."""
    found = _declarations(checkout)
    if not found:
        raise KvcliffError(
            f"`guard: off` has nothing to lift: {runtime} declares no `{_NAME}`. If that revision has no "
            "guard, set `guard: on`, which builds it as it is. If its guard has another form, remove that in "
            "a clone, and name the clone in `runtime.repo`."
        )
    if guard_cap(checkout) is None:
        places = ", ".join(sorted({str(path.relative_to(checkout)) for path, _ in found}))
        raise KvcliffError(
            f"`guard: off` cannot lift the guard of {runtime}, whose source has changed: `{_NAME}` is no "
            f"longer one plain number ({places}). Name an earlier `runtime.revision`; or remove the guard in "
            "a clone, name the clone in `runtime.repo`, and set `guard: on`."
        )
    path, line = found[0]
    path.write_bytes(line.string[: line.end(1)] + b" = %d" % _LIFTED + line.string[line.end() :])


def _declarations(checkout: Path) -> list[tuple[Path, re.Match[bytes]]]:
    """Links are passed over, so that nothing outside the checkout is written."""
    sources = [path for path in sorted(checkout.rglob("*.swift")) if path.is_file() and not path.is_symlink()]
    return [(path, line) for path in sources for line in _DECLARED.finditer(path.read_bytes())]
