"""Which of a study's results go into an archive."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvcliff.errors import KvcliffError
from kvcliff.ledger import Ledger
from kvcliff.oracle.store import reference_name, score_name
from kvcliff.planning.snapshot import Snapshot
from kvcliff.project import Project
from kvcliff.records import Record
from kvcliff.running.probing import TargetState
from kvcliff.tables.publish import stored_snapshot


@dataclass(frozen=True)
class Selection:
    project: Project
    snapshot: Snapshot
    records: Sequence[Record]  # oldest first
    os_build: str | None = None  # None: the whole study

    @classmethod
    def whole(cls, project: Project) -> "Selection":
        return cls(project, stored_snapshot(project), Ledger(project.ledger).records())

    @property
    def os_builds(self) -> list[str]:
        return list(dict.fromkeys(record.identity.os_build for record in self.records))

    def of_build(self, os_build: str) -> "Selection":
        """The study as it stood on that build, so that a later build changes none of its bytes."""
        records = [record for record in self.records if record.identity.os_build == os_build]
        if not records:
            known = ", ".join(map(repr, self.os_builds)) or "no runs"
            raise KvcliffError(f"Nothing ran on the OS build {os_build!r}. The ledger has {known}.")
        last = {record.target: record.identity for record in records}
        ran = {record.cell_key for record in records if record.identity == last[record.target]}
        targets = {
            name: target.model_copy(update={"state": TargetState(status="ready", identity=last[name])})
            for name, target in self.snapshot.targets.items()
            if name in last
        }
        cells = [each for each in self.snapshot.cells if each.key in ran]
        snapshot = self.snapshot.model_copy(update={"targets": targets, "cells": cells})
        return Selection(self.project, snapshot, records, os_build)

    def oracle_files(self) -> list[Path]:
        wanted = {reference_name(record.prompt_ids) for record in self.records}
        wanted |= {score_name(record.prompt_ids, record.token_ids) for record in self.records}
        files = sorted(self.project.oracle.glob("*/[!.]*.json"))
        return [path for path in files if path.name.partition(".")[0] in wanted]

    def documents(self, folder: str) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The JSON files in a folder of results/, but for those that are about another build."""
        for path in sorted((self.project.results / folder).glob("[!.]*.json")):
            try:
                document = dict(json.loads(path.read_bytes()))
            except (ValueError, TypeError):
                raise KvcliffError(f"{path} is damaged. Restore it from git, or delete it.") from None
            if self.os_build is None or document.get("os_build", self.os_build) == self.os_build:
                yield path, document
