"""Measured rows, apart for each bundle, device and build: evidence never carries from one to another."""

from collections.abc import Iterable
from typing import NamedTuple

from kvcliff.rows import Entry


class Build(NamedTuple):
    model: str | None
    target: str | None
    device: str | None
    device_model: str | None
    os_build: str | None
    compiler: str | None
    runtime: str | None
    runner: str | None
    bundle_id: str | None


def measured_by_build(entries: Iterable[Entry]) -> dict[Build, list[Entry]]:
    """Leaves out planted, imported and reported rows, and cells that never ran."""
    builds: dict[Build, list[Entry]] = {}
    for entry in entries:
        if entry.row.evidence == "measured" and entry.row.verdict not in (None, "not-run"):
            build = Build(*(getattr(entry.row, name) for name in Build._fields))
            builds.setdefault(build, []).append(entry)
    return dict(sorted(builds.items(), key=lambda item: [part or "" for part in item[0]]))
