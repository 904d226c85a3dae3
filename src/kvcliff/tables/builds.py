"""Measured rows, apart for each bundle, device and build: evidence never carries from one to another."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from kvcliff.rows import Entry, Row


class Build(NamedTuple):
    """One bundle on one target with one identity. `model`, `device_model` and `label` only name it."""

    model: str | None
    target: str | None
    device: str | None
    device_model: str | None
    os_build: str | None
    compiler: str | None
    runtime: str | None
    runner: str | None
    bundle_id: str | None
    facts: str | None = None
    label: str | None = None

    @classmethod
    def of(cls, row: Row) -> "Build":
        return cls(*(getattr(row, name) for name in cls._fields))

    @property
    def key(self) -> Hashable:
        return self._replace(model=None, device_model=None, label=None)


def measured_by_build(entries: Iterable[Entry]) -> dict[Build, list[Entry]]:
    """The rows that count, and those whose runs were dismissed, since an answer must name them."""
    groups: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        if entry.row.counts or any(not record.target_facts.planted for record in entry.dismissed):
            groups.setdefault(entry.row.build_key, []).append(entry)
    builds = {Build.of(max(group, key=_recency).row): group for group in groups.values()}
    return dict(sorted(builds.items(), key=lambda item: [part or "" for part in item[0]]))


def _recency(entry: Entry) -> tuple[bool, str]:
    return entry.row.current, entry.row.last_run or ""
