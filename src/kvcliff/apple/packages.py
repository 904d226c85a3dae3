"""The runtime's Swift dependencies. SwiftPM ignores the Package.resolved of any package but the root."""

from __future__ import annotations

from pathlib import Path

from kvcliff.apple.devicectl import dig, read_object
from kvcliff.files import write_atomic

_PINS = "Package.resolved"


def pin_as_the_runtime_does(runtime: Path, root: Path) -> None:
    """`root` is the folder from which the build tool reads its pins."""
    if (runtime / _PINS).is_file():
        write_atomic(root / _PINS, (runtime / _PINS).read_bytes())


def resolved_versions(root: Path) -> dict[str, str]:
    """By package. The build tool rewrites the pins where it had to choose others."""
    return {
        pin["identity"]: f"{dig(pin, 'state.version', 'state.branch') or 'commit'} ({commit[:12]})"
        for pin in dig(read_object(root / _PINS), "pins") or []
        if (commit := dig(pin, "state.revision"))
    }
