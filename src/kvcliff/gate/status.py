"""One build's measured runs against the criteria. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from kvcliff.gate.criteria import Check
from kvcliff.investigate.trials import describe
from kvcliff.rows import Entry

Status = Literal["fixed", "mitigated", "broken", "untested"]


@dataclass(frozen=True)
class Outcome:
    check: Check
    entry: Entry | None
    shortfall: str | None  # None: the check is met

    @property
    def verdict(self) -> str | None:
        return self.entry.row.verdict if self.entry else "not-run"


@dataclass(frozen=True)
class Assessment:
    status: Status
    summary: str
    outcomes: list[Outcome] = field(default_factory=list)
    faults: list[Entry] = field(default_factory=list)
    not_covered: list[Entry] = field(default_factory=list)  # the faults that the guard leaves


def assess(checks: Sequence[Check], prompt_ids: tuple[int, ...], entries: Sequence[Entry]) -> Assessment:
    """`entries` are all that was measured of one bundle on one build: any fault in them counts."""
    found = {each.case.settings: each for each in entries if each.case and each.case.prompt_ids == prompt_ids}
    outcomes = [_outcome(check, found.get(check.settings)) for check in checks]
    required = [each for each in outcomes if each.check.kind != "envelope"]
    faults = sorted(filter(_is_fault, entries), key=_bound)

    cap = _cap(required)
    if cap and all(each.row.strategy == "fixed" and _bound(each) > cap for each in faults):
        left = f" It does not cover fixed caches, which fail from {_bound(faults[0])}." if faults else ""
        summary = f"Growing caches are right only because the runtime caps them at {cap}.{left}"
        return Assessment("mitigated", summary, outcomes, faults, faults)
    if faults:
        summary = (
            f"{_count(len(faults), 'cell')} on this build went wrong; the smallest is {label(faults[0])}."
        )
        return Assessment("broken", summary, outcomes, faults)
    unmet = [each for each in required if each.shortfall]
    if unmet or not required:
        summary = f"No fault was shown, but {len(unmet)} of {len(required)} checks are not met."
        return Assessment("untested", summary, outcomes)
    sizes = " and ".join(map(str, sorted({each.check.settings.capacity for each in required})))
    return Assessment("fixed", f"All {len(required)} checks are met, at capacity {sizes}.", outcomes)


def label(entry: Entry) -> str:
    assert entry.case
    return f"{describe(entry.case.settings)} ({entry.row.verdict})"


def _outcome(check: Check, entry: Entry | None) -> Outcome:
    return Outcome(check, entry, _shortfall(check, entry) if entry else "It has not run.")


def _shortfall(check: Check, entry: Entry) -> str | None:
    assert entry.case
    row, settings = entry.row, check.settings
    wanted = "plausible" if settings.temperature else "exact"
    if row.verdict != wanted:
        return f"It must be {wanted}. {row.reason}"
    if row.bound_capacity != settings.capacity:
        return f"It must bind {settings.capacity}, and the runner reported {row.bound_capacity or 'nothing'}."
    if row.impossible_speed:
        return f"It decoded at an impossible {row.tokens_per_s} tokens/s."
    if check.kind == "long" and (row.tokens_read or 0) < settings.tokens:
        return f"It ended after {row.tokens_read} tokens. Choose a --prompt whose answer is longer."
    seen = sum(
        record.status == "ok" and bool(record.token_ids) and record.bound_capacity == settings.capacity
        for record in entry.case.records
    )
    return (
        f"Only {seen} of {check.repeats} repeats gave output at this capacity."
        if seen < check.repeats
        else None
    )


def _is_fault(entry: Entry) -> bool:
    row = entry.row
    # Attempts that only round differently are flaky too, but have no onset. Ballast is our own doing.
    return (
        row.verdict == "corrupt" or (row.verdict == "flaky" and row.onset is not None)
    ) and not row.ballast_mib


def _cap(required: Sequence[Outcome]) -> int | None:
    """The size at which a guard holds growing caches, if every one of them is capped or right."""
    growing = [each for each in required if each.check.settings.strategy == "growing"]
    if any(each.shortfall and each.verdict != "capped" and each.check.kind != "long" for each in growing):
        return None
    return max(
        (_bound(each.entry) for each in growing if each.entry and each.verdict == "capped"), default=None
    )


def _bound(entry: Entry) -> int:
    return entry.row.bound_capacity or entry.row.capacity or 0


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
