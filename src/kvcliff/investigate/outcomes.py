"""From the ledger's cases to the search's evidence: one outcome for each attempt."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from kvcliff.investigate.trials import Attempt, Outcome, Trial
from kvcliff.judge.case import PASSING, Case, Judgement
from kvcliff.judge.policy import Policy
from kvcliff.judge.verdicts import judge


def attempts_of(
    cases: Mapping[Trial, Case], others: Iterable[Case], policy: Policy, also_bad: Collection[str]
) -> dict[Trial, list[Attempt]]:
    """Judges each attempt alone: repeats that give different garbage are still a repeatable fault.

    `others` are the same target's further cells, which the judge may use as controls.
    """
    singles = [
        (trial, replace(case, records=[record])) for trial, case in cases.items() for record in case.records
    ]
    own = {case.records[0].cell_key for case in cases.values()}
    controls = [case for case in others if case.records[0].cell_key not in own]
    judgements = judge([*(case for _, case in singles), *controls], policy)
    attempts: dict[Trial, list[Attempt]] = {trial: [] for trial in cases}
    for (trial, _), judgement in zip(singles, judgements, strict=False):
        outcome, remark = _outcome(trial, judgement, also_bad)
        attempts[trial].append(Attempt(outcome, judgement.verdict, remark, judgement.record.run_id))
    return attempts


def _outcome(trial: Trial, judgement: Judgement, also_bad: Collection[str]) -> tuple[Outcome, str]:
    settings, record, verdict = trial.settings, judgement.record, judgement.verdict
    if record.bound_capacity not in (None, settings.capacity) and record.token_ids:
        return "unbound", f"The runtime bound {record.bound_capacity}, not {settings.capacity}."
    if verdict == "corrupt" or verdict in also_bad:
        return "bad", judgement.reason
    if verdict in ("crashed", "hung"):
        return "lost", judgement.reason
    if verdict == "refused":
        return "unbound", judgement.reason
    if verdict not in PASSING:
        return "unclear", f"It is {verdict}. {judgement.reason}"
    if record.bound_capacity is None:  # a guard may have lowered it
        return "unbound", "The runner did not report the capacity that it bound."
    return "good" if settings.turns in (1, record.turns) else "unclear", judgement.reason
