"""Checks an archive's hashes, and judges its records again with this kvcliff's judge."""

import csv
import io
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from kvcliff.archive.bag import BadArchive, Bag, open_bag
from kvcliff.errors import KvcliffError
from kvcliff.hashing import sha256_of_file
from kvcliff.judge.policy import Policy
from kvcliff.ledger import Ledger
from kvcliff.planning.snapshot import read_snapshot
from kvcliff.project import Project
from kvcliff.records import Record
from kvcliff.reports import data
from kvcliff.rows import Table
from kvcliff.tables.publish import stored_table

# Format 1 has these for ever. Reasons and further columns may change with the version.
_CELL = (
    "evidence", "model", "target", "os_build", "compiler", "runtime", "prompt", "capacity", "strategy",
    "compile_cache", "tokens", "temperature", "run_ids",
)  # fmt: skip
_FINDING = ("verdict", "bound_capacity", "first_divergence", "impossible_speed")
_Keyed = Counter[tuple[tuple[str, ...], tuple[str, ...]]]


@dataclass
class Verification:
    files: int
    made_by: str
    problems: list[str]
    table: Table | None = None  # as derived here; None where the hashes failed
    notes: list[str] = field(default_factory=list)


def log_is_intact(ledger: Ledger, record: Record) -> bool:
    path = ledger.log_path(record)
    return path.is_file() and sha256_of_file(path) == record.log_sha256


def _log_problems(project: Project, table: Table) -> Iterator[str]:
    ledger = Ledger(project.ledger)
    for record in (record for entry in table.entries if entry.case for record in entry.case.records):
        if not log_is_intact(ledger, record):
            yield f"data/{project.shown(ledger.log_path(record))} is not the log that its record names."


def _keyed(name: str, text: str) -> _Keyed:
    rows = json.loads(text)["rows"] if name.endswith(".json") else csv.DictReader(io.StringIO(text))

    def columns(row: dict[str, object], names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple("" if row[each] is None else str(row[each]) for each in names)

    return Counter((columns(row, _CELL), columns(row, _FINDING)) for row in rows)


def _said(finding: tuple[str, ...]) -> str:
    figures = [f"{name} {value}" for name, value in zip(_FINDING[1:], finding[1:], strict=True) if value]
    return f"`{finding[0]}` ({', '.join(figures)})"


def _table_problems(path: Path, derived_text: str) -> Iterator[str]:
    try:
        stored = _keyed(path.name, path.read_text(encoding="utf-8"))
    except (OSError, ValueError, LookupError, TypeError, RecursionError, csv.Error):
        yield f"{path.name} is missing, or is not a verdict table."
        return
    derived = _keyed(path.name, derived_text)
    ours = dict((derived - stored).keys())
    for cell, finding in stored - derived:
        given = _said(ours.pop(cell)) if cell in ours else "no such row"
        place = " ".join(filter(None, cell))
        yield f"{path.name} says {_said(finding)} of {place}, but the records give {given}."
    for cell, finding in ours.items():
        yield f"{path.name} leaves out {' '.join(filter(None, cell))}, which is {_said(finding)}."


def _derive(bag: Bag, project: Project, result: Verification) -> None:
    try:
        bag.unpack("data/results/", project.results)
        result.table = table = stored_table(project)
    except (
        KvcliffError,
        ValueError,
        LookupError,
        FileExistsError,
        NotADirectoryError,
        IsADirectoryError,
    ) as error:
        result.problems.append(
            f"Its results cannot be judged: {str(error).replace(str(project.root), 'data')}"
        )
        return
    result.problems += _log_problems(project, table)
    result.problems += _table_problems(project.results / "verdicts.json", data.render_json(table))
    result.problems += _table_problems(project.results / "verdicts.csv", data.render_csv(table))
    policy, usual = read_snapshot(project.results / "study.json").policy.model_dump(), Policy().model_dump()
    if changed := [name for name in policy if policy[name] != usual[name]]:
        result.notes.append(f"Its judging policy is not the default one. It changes: {', '.join(changed)}.")


def verify(path: Path) -> Verification:
    try:
        with open_bag(path) as bag, tempfile.TemporaryDirectory(prefix="kvcliff-verify-") as scratch:
            result = Verification(len(bag.names), bag.info.get("Bag-Software-Agent", "?"), bag.problems())
            if not result.problems:
                _derive(bag, Project(Path(scratch)), result)
            return result
    except BadArchive as error:
        raise KvcliffError(f"{path} is refused: {error}.") from None
