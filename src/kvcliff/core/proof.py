"""The one rule behind every claim: what the attempts at a cell show, and what they prove.

The table, the envelope, `gate`, `diff`, `investigate`, JUnit, the report and the exit status all read
these two answers, as `shows_fault` and `proves_health` of a row. A row can be neither.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from kvcliff.core.records import Record

if TYPE_CHECKING:
    from kvcliff.judge.findings import Finding

Verdict = Literal[
    "exact", "drift", "plausible", "suspect", "corrupt", "truncated", "capped", "flaky",
    "refused", "crashed", "hung", "not-run",
]  # fmt: skip

PASSING: frozenset[Verdict] = frozenset({"exact", "drift", "plausible"})
NO_OUTPUT: frozenset[Verdict] = frozenset({"refused", "crashed", "hung", "not-run"})
FAULTS: frozenset[Verdict] = frozenset({"corrupt", "crashed", "hung", "truncated"})


class Attempt(NamedTuple):
    """One record, judged alone. Failed GPU work is in its verdict."""

    verdict: Verdict
    reason: str
    record: Record
    finding: "Finding | None" = None
    symptom: str | None = None
    confirmed: bool = True  # the runner confirmed the capacity and the turns, and declares the rest
    too_fast: bool = False

    @property
    def faulty(self) -> bool:
        """Whether this attempt alone speaks against the build."""
        return self.verdict in FAULTS or self.too_fast

    @property
    def sound(self) -> bool:
        """Whether it passed as the cell asked, at a possible speed."""
        return self.verdict in PASSING and self.confirmed and not self.too_fast


def shows_fault(attempts: Sequence[Attempt]) -> bool:
    """Some attempt is corrupt, crashed, hung, cut short or impossibly fast. No later pass erases that."""
    return any(attempt.faulty for attempt in attempts)


def rules_out_health(attempts: Sequence[Attempt]) -> bool:
    """Some attempt neither passed nor was refused, so no further attempt can prove health."""
    harmless = all(attempt.verdict in PASSING or attempt.verdict == "refused" for attempt in attempts)
    return not harmless or shows_fault(attempts)


def proves_health(attempts: Sequence[Attempt]) -> bool:
    """Some attempt passed as the cell asked, and the others passed or were refused."""
    return not rules_out_health(attempts) and any(attempt.sound for attempt in attempts)


def trusted_tokens(attempts: Sequence[Attempt]) -> int | None:
    """How many tokens come before the earliest fault or doubt. None where there is neither."""

    def trusted(attempt: Attempt) -> int:
        gpu = attempt.record.gpu
        if attempt.too_fast or attempt.finding is None or (gpu and gpu.failed):
            return 0  # dropped work may lie anywhere, whatever the tokens look like
        if attempt.verdict == "truncated":
            return len(attempt.record.token_ids)
        known = (attempt.finding.onset, attempt.finding.first_divergence)
        return next((at for at in known if at is not None), 0)

    return min((trusted(each) for each in attempts if each.faulty or each.verdict == "suspect"), default=None)
