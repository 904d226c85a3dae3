"""What changed between two builds of a target: its OS build, its compiler or its runtime.

Only the ledger's rows take part. A control with a planted fault is meant to fail, so it does not.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from kvcliff.errors import KvcliffError
from kvcliff.judge.case import PASSING
from kvcliff.records import Identity
from kvcliff.rows import Row, Table

Change = Literal["fixed", "regressed", "unchanged", "untested"]
CHANGES: tuple[Change, ...] = get_args(Change)
CELL_COLUMNS = (
    "model", "target", "prompt", "capacity", "strategy", "compile_cache", "tokens", "temperature", "fill",
    "ballast_mib", "engine", "turns", "evidence",
)  # fmt: skip
_VERSIONS = ("os_build", "compiler", "runtime", "runner")


class NothingToCompare(KvcliffError):
    exit_code = 2  # 1 is a regression


@dataclass(eq=False)
class Build:
    """One target with one identity, and the cells that ran on it."""

    target: str
    identity: Identity
    first_run: str
    rows: dict[Hashable, Row] = field(default_factory=dict)

    @property
    def versions(self) -> dict[str, str]:
        return {name: getattr(self.identity, name) for name in _VERSIONS}

    def label(self, beside: Iterable["Build"]) -> str:
        """What sets this build apart from the others."""
        others = [each.versions for each in beside]
        apart = [value for name, value in self.versions.items() if any(o[name] != value for o in others)]
        return ", ".join(filter(None, apart)) or self.identity.os_build


@dataclass(frozen=True)
class CellChange:
    change: Change
    old: Row | None
    new: Row | None
    reason: str

    @property
    def row(self) -> Row:
        return next(row for row in (self.new, self.old) if row)

    def document(self) -> dict[str, Any]:
        return {
            **{name: getattr(self.row, name) for name in CELL_COLUMNS},
            "old": self.old.verdict if self.old else "not-run",
            "new": self.new.verdict if self.new else "not-run",
            "reason": self.reason,
        }


@dataclass(frozen=True)
class Comparison:
    old: Build
    new: Build

    def cells(self) -> Iterator[CellChange]:
        for cell in self.new.rows | self.old.rows:
            yield classify(self.old.rows.get(cell), self.new.rows.get(cell))


def _is_proof(row: Row) -> bool:
    return row.verdict in PASSING and row.bound_capacity is not None and not row.impossible_speed


def classify(old: Row | None, new: Row | None) -> CellChange:
    if old is None or new is None:
        return CellChange("untested", old, new, f"It did not run on the {'old' if new else 'new'} build.")
    change: Change
    if new.verdict == "capped":
        change = "unchanged" if old.verdict == "capped" else "untested"
    elif new.verdict not in PASSING:
        change = "regressed" if old.verdict in PASSING or old.verdict == "capped" else "unchanged"
    elif _is_proof(new):
        change = "unchanged" if old.verdict in PASSING else "fixed"
    elif old.verdict in PASSING and not _is_proof(old):
        change = "unchanged"
    else:
        doubt = "Its speed is impossible" if new.impossible_speed else "Its bound capacity is unknown"
        return CellChange("untested", old, new, f"{doubt}, so the new run proves nothing.")
    return CellChange(change, old, new, new.reason)


def builds(table: Table) -> list[Build]:
    """Oldest first, by their first run: build numbers do not sort (a release precedes its betas)."""
    found: dict[tuple[str, str], Build] = {}
    keys: dict[Identity, str] = {}
    for entry in table.entries:
        case = entry.case
        if case is None or case.target_facts.control:
            continue
        started = min(record.started for record in case.records)
        key = keys.get(case.identity) or keys.setdefault(case.identity, case.identity.key)
        build = found.setdefault((case.target, key), Build(case.target, case.identity, started))
        build.first_run = min(build.first_run, started)
        build.rows[case.model_facts.bundle_id, case.prompt_ids, case.settings] = entry.row
    return sorted(found.values(), key=lambda each: (each.first_run, each.target, each.identity.key))


def _grouped(known: Iterable[Build], key: Callable[[Build], Hashable]) -> list[list[Build]]:
    groups = defaultdict(list)
    for build in known:
        groups[key(build)].append(build)
    return list(groups.values())


# The closest comparison that the ledger allows wins: the same device, before the same target on another
# device, before two targets that share a device (such as two runtime revisions), before any two.
_CLOSENESS: tuple[Callable[[Build], Hashable], ...] = (
    lambda build: (build.target, build.identity.device),
    lambda build: build.target,
    lambda build: build.identity.device,
    lambda build: None,
)


def _listing(known: Sequence[Build]) -> str:
    lines = [f"\n  {each.target}: {', '.join(filter(None, each.versions.values()))}" for each in known]
    return "The ledger has:" + "".join(dict.fromkeys(lines)) if known else "Run the study first."


def _named(known: Sequence[Build], name: str) -> list[Build]:
    """By a whole version or a target's name; failing that, by a part, such as 1.0.0b2."""
    part = re.compile(rf"(?<![\w.]){re.escape(name)}(?![\w.])", re.IGNORECASE)
    whole = [each for each in known if name in (each.target, *each.versions.values())]
    found = whole or [each for each in known if any(map(part.search, each.versions.values()))]
    if not name or not found:
        raise NothingToCompare(f"Nothing ran on a build, compiler or runtime {name!r}. {_listing(known)}")
    return found


def _last_pair(group: Sequence[Build], olds: Sequence[Build], news: Sequence[Build]) -> Comparison | None:
    for new in (each for each in reversed(group) if each in news):
        for old in (each for each in reversed(group) if each in olds):
            if old.versions != new.versions and old.rows.keys() & new.rows.keys():
                return Comparison(old, new)
    return None


def _last_two(group: Sequence[Build]) -> Comparison | None:
    earlier = [each for each in group if each.versions != group[-1].versions]
    return Comparison(earlier[-1], group[-1]) if earlier else None


def compare(table: Table, old: str | None, new: str | None, target: str | None = None) -> list[Comparison]:
    """With no names, each target's last two builds. With no `new`, `old` against what came last."""
    everything = builds(table)
    known = [each for each in everything if target in (None, each.target)]
    if old is None:
        for closeness in _CLOSENESS[:2]:
            if pairs := list(filter(None, map(_last_two, _grouped(known, closeness)))):
                return pairs
        subject = "No target has" if target is None else f"The target {target!r} has not"
        raise NothingToCompare(f"{subject} run on two builds yet. {_listing(everything)}")
    olds = _named(known, old)
    news = _named(known, new) if new else [each for each in known if each not in olds]
    for closeness in _CLOSENESS:
        groups = _grouped(known, closeness)
        if pairs := list(filter(None, (_last_pair(group, olds, news) for group in groups))):
            return pairs
    # No cell ran on both, which is an answer too: they are all untested.
    if news and olds[-1] is not news[-1]:
        return [Comparison(olds[-1], news[-1])]
    raise NothingToCompare(f"Name two different builds. {_listing(known)}")


def document(comparisons: Sequence[Comparison]) -> dict[str, Any]:
    answer: dict[str, Any] = {change: [] for change in CHANGES}
    for pair in comparisons:
        for cell in pair.cells():
            answer[cell.change].append(cell.document())
    sides = [{"old": _side(pair.old), "new": _side(pair.new)} for pair in comparisons]
    return {"compared": sides, **answer}


def _side(build: Build) -> dict[str, str]:
    return {"target": build.target, "device": build.identity.device, **build.versions}
