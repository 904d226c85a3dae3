"""What changed between two builds of a target: its OS build, its compiler or its runtime.

Only the ledger's rows take part. A control with a planted fault is meant to fail, so it does not.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, get_args

from kvcliff.core.errors import KvcliffError
from kvcliff.core.proof import PASSING
from kvcliff.core.records import Identity
from kvcliff.core.rows import Row, Table
from kvcliff.core.settings import AXES

Change = Literal["fixed", "regressed", "unchanged", "untested"]
CHANGES: tuple[Change, ...] = get_args(Change)
CELL_COLUMNS = ("model", "target", "prompt", *AXES, "evidence")
_VERSIONS = ("os_build", "compiler", "runtime", "runner")
_MISS_ODDS = 0.05  # `fixed` needs so many passes that the old fault would hide in them less often than this


class NothingToCompare(KvcliffError):
    """The ledger lacks the two builds that were asked for."""

    exit_code = 2  # 1 is a regression


@dataclass(eq=False)
class TargetBuild:
    """One target with one identity, and the cells that ran on it."""

    target: str
    identity: Identity
    first_run: str
    rows: dict[Hashable, Row] = field(default_factory=dict)
    last_run: str = ""
    is_current: bool = False
    dismissed: list[str] = field(default_factory=list)
    notice: str | None = None  # why its passes may be stale

    @property
    def versions(self) -> dict[str, str]:
        versions = {name: getattr(self.identity, name) for name in _VERSIONS}
        return versions | {"facts": self.identity.columns["facts"]}

    @property
    def names(self) -> list[str]:
        """Whatever a user may call it by."""
        return list(filter(None, [self.identity.label, *self.versions.values()]))

    @property
    def device_name(self) -> str:
        return " ".join(filter(None, [self.identity.device_model or "device", self.identity.device]))

    def label(self, beside: Iterable["TargetBuild"]) -> str:
        """What sets this build apart from the others."""
        others = list(beside)
        own = self.identity.label
        if not own or any(each.identity.label == own for each in others):
            apart = [
                value
                for name, value in self.versions.items()
                if any(o.versions[name] != value for o in others)
            ]
            own = ", ".join(filter(None, apart)) or self.identity.os_build
        elsewhere = any(each.identity.device != self.identity.device for each in others)
        return f"{own} on {self.device_name}" if elsewhere else own


@dataclass(frozen=True)
class CellChange:
    """One cell on two builds, and what the difference proves."""

    change: Change
    old: Row | None
    new: Row | None
    reason: str

    @property
    def row(self) -> Row:
        return next(row for row in (self.new, self.old) if row)

    def document(self) -> dict[str, Any]:
        """As it stands in `diff --json`."""
        return {
            **{name: getattr(self.row, name) for name in CELL_COLUMNS},
            "options": dict(self.row.option_set),
            "old": self.old.verdict if self.old else "not-run",
            "new": self.new.verdict if self.new else "not-run",
            "reason": self.reason,
        }


@dataclass(frozen=True)
class Comparison:
    """Two builds, held against each other cell by cell."""

    old: TargetBuild
    new: TargetBuild

    def cells(self) -> Iterator[CellChange]:
        """The change in every cell that ran on either build."""
        # A fault that comes and goes in one cell may have come by luck in the others.
        faulty = [row for row in self.old.rows.values() if row.shows_fault and not row.ballast_mib]
        rate = _rate(faulty) if faulty else 1.0
        for cell in self.new.rows | self.old.rows:
            yield classify(self.old.rows.get(cell), self.new.rows.get(cell), rate)

    @property
    def notes(self) -> list[str]:
        """What the comparison rests on."""
        old, new = self.old, self.new
        notes = []
        if old.identity.device != new.identity.device:
            notes.append(
                f"These are two devices, {old.device_name} and {new.device_name}. "
                "A change may come from the device, and not from the build."
            )
        if dismissed := [*old.dismissed, *new.dismissed]:
            notes.append(f"It does not count these dismissed runs: {'; '.join(dismissed)}.")
        return notes + list(filter(None, [old.notice, new.notice]))


def classify(old: Row | None, new: Row | None, rate: float = 1.0) -> CellChange:
    """`rate` is how often the old build's faults showed, over all of its cells that had one."""
    if old is None or new is None:
        return CellChange("untested", old, new, f"It did not run on the {'old' if new else 'new'} build.")
    if new.ballast_mib:
        return CellChange("untested", old, new, "A run with ballast speaks neither for nor against a build.")
    if new.shows_fault and not old.shows_fault:
        return CellChange("regressed", old, new, new.reason)
    if new.shows_fault and (new.verdict not in PASSING or old.verdict in PASSING):
        return CellChange("unchanged", old, new, new.reason)
    if not new.proves_health:
        if new.verdict == old.verdict and not (old.shows_fault or old.proves_health):
            return CellChange("unchanged", old, new, new.reason)
        return CellChange("untested", old, new, f"The new run proves nothing. {new.reason}")
    if old.shows_fault:
        doubt = _could_hide(old, new, rate)
        return CellChange("untested" if doubt else "fixed", old, new, doubt or new.reason)
    if old.verdict in ("refused", "suspect"):
        return CellChange(
            "untested", old, new, f"The old run was {old.verdict}, so it showed no fault to fix."
        )
    return CellChange("fixed" if old.verdict == "capped" else "unchanged", old, new, new.reason)


def _rate(rows: Sequence[Row]) -> float:
    faulty = sum(row.faulty_attempts for row in rows)
    return faulty / (faulty + sum(row.sound_attempts for row in rows))


def _could_hide(old: Row, new: Row, rate: float) -> str | None:
    """Why the new passes might not have shown the old fault, were it still there."""
    if (new.tokens_read or 0) <= (old.trusted_tokens or 0):
        return f"The new run ended after {new.tokens_read} tokens, before the place of the old fault."
    if old.fails_past_capacity and old.onset is not None:
        return "The old tokens went wrong past the capacity, where the oracle cannot judge the new ones."
    if old.impossible_speed and old.verdict != "corrupt" and new.tokens_per_s is None:
        return "The old speed was impossible, and the new run reported none."
    if (new.bound_capacity or math.inf) < (old.bound_capacity or 0):
        return f"The old run bound {old.bound_capacity}, and the new one only {new.bound_capacity}."
    if new.temperature and not old.is_placed and (new.tokens_read or 0) < (new.tokens or 0):
        return f"The new sample ended after {new.tokens_read} tokens, and the old fault may have come later."
    if (old.gpu_failed_buffers or old.gpu_error) and new.gpu_failed_buffers is None:
        return "The old run reported failed GPU work, and the new one could not see the GPU."
    rate = min(rate, _rate([old]))
    needed = math.ceil(math.log(_MISS_ODDS) / math.log(1 - rate)) if rate < 1 else 1
    if new.sound_attempts < needed:
        return (
            f"The old fault showed in {rate:.0%} of attempts, so it takes {needed} passes to call it fixed, "
            f"and there are {new.sound_attempts}. Raise the cell's `repeats`, or use `kvcliff rerun`."
        )
    return None


def builds(table: Table) -> list[TargetBuild]:
    """Oldest first, by their first run: build numbers do not sort (a release precedes its betas)."""
    found: dict[tuple[str, str], TargetBuild] = {}
    identity_key = cache(lambda identity: identity.key)
    for entry in table.entries:
        case = entry.case
        if case is None or entry.is_control:
            continue
        started = [record.started for record in case.records]
        build = found.setdefault(
            (case.target, identity_key(case.identity)),
            TargetBuild(case.target, case.identity, min(started), is_current=case.target_is_current),
        )
        build.notice = table.notices.get(case.target) if build.is_current else None
        build.first_run, build.last_run = min(build.first_run, *started), max(build.last_run, *started)
        build.rows[case.model_facts.bundle_id, case.prompt_ids, case.settings, entry.row.evidence] = entry.row
    for row in (row for row in table.rows if row.dismissed):
        for build in found.values():
            if row.target == build.target and all(
                getattr(row, n) == v for n, v in build.identity.columns.items()
            ):
                build.dismissed.append(str(row.dismissed))
    return sorted(found.values(), key=lambda each: (each.first_run, each.target, each.identity.key))


def _grouped(known: Iterable[TargetBuild], key: Callable[[TargetBuild], Hashable]) -> list[list[TargetBuild]]:
    groups = defaultdict(list)
    for build in known:
        groups[key(build)].append(build)
    return list(groups.values())


# The closest comparison that the ledger allows wins: the same device, before the same target on another
# device, before two targets that share a device (such as two runtime revisions), before any two.
_CLOSENESS: tuple[Callable[[TargetBuild], Hashable], ...] = (
    lambda build: (build.target, build.identity.device),
    lambda build: build.target,
    lambda build: build.identity.device,
    lambda build: None,
)


def _listing(known: Sequence[TargetBuild]) -> str:
    lines = [f"\n  {each.target}: {', '.join(each.names)}" for each in known]
    return "The ledger has:" + "".join(dict.fromkeys(lines)) if known else "Run the study first."


def _named(known: Sequence[TargetBuild], name: str) -> list[TargetBuild]:
    """By a whole version or a target's name; failing that, by a part, such as 1.0.0b2, or 9222 of b9222."""
    part = re.compile(rf"(?<![\w.])[bv]?{re.escape(name)}(?![\w.])", re.IGNORECASE)
    whole = [each for each in known if name in (each.target, *each.names)]
    found = whole or [each for each in known if any(map(part.search, each.names))]
    if not name or not found:
        raise NothingToCompare(f"Nothing ran on a build, compiler or runtime {name!r}. {_listing(known)}")
    return found


def _last_pair(
    group: Sequence[TargetBuild], olds: Sequence[TargetBuild], news: Sequence[TargetBuild]
) -> Comparison | None:
    for new in (each for each in reversed(group) if each in news):
        for old in (each for each in reversed(group) if each in olds):
            if old.versions != new.versions and old.rows.keys() & new.rows.keys():
                return Comparison(old, new)
    return None


def _last_two(group: Sequence[TargetBuild]) -> Comparison | None:
    earlier = [each for each in group if each.versions != group[-1].versions]
    return Comparison(earlier[-1], group[-1]) if earlier else None


def compare(table: Table, old: str | None, new: str | None, target: str | None = None) -> list[Comparison]:
    """With no names, each target's last two builds. With no `new`, `old` against what came last."""
    # After a rollback the newest build is the one that the target has now, however long ago it first ran.
    everything = sorted(builds(table), key=lambda each: (each.is_current, each.last_run))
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
    """The answer of `diff --json`: the cells by their change, and the builds compared."""
    answer: dict[str, Any] = {change: [] for change in CHANGES}
    for pair in comparisons:
        for cell in pair.cells():
            answer[cell.change].append(cell.document())
    sides = [{"old": _side(pair.old), "new": _side(pair.new), "notes": pair.notes} for pair in comparisons]
    return {"compared": sides, **answer}


def _side(build: TargetBuild) -> dict[str, str]:
    return {"target": build.target, **build.identity.columns}
