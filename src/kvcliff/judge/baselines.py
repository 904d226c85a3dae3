"""The second reference: a sound run that shares the output's rounding.

It is the same target's run at a smaller capacity, or that of the target's `reference:`.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from kvcliff.core.proof import PASSING
from kvcliff.judge import symptoms
from kvcliff.judge.case import Case
from kvcliff.judge.findings import Finding, name_symptom
from kvcliff.judge.gaps import shared_prefix
from kvcliff.judge.policy import Policy

_BASELINES = 8  # distinct outputs to compare with; more only where they are longer


@dataclass(slots=True)
class Output:
    """What one cell returned, in one attempt or several."""

    case: Case
    ids: tuple[int, ...]
    size: tuple[int, int]  # the capacity bound, then the one asked for
    steady: bool  # no other attempt at the cell disagrees
    finding: Finding


def weigh_against_baselines(
    outputs: Sequence[Output], policy: Policy, of_reference: Sequence[Output] | None = None
) -> None:
    """Revises the findings of the greedy outputs of one target, build, bundle, prompt and set of options.

    `of_reference` are the outputs with which its `reference:` target proves health, if that has run them.
    Only they can then clear a doubt: a flag that harms every capacity alike must not vouch for itself.
    """
    if not any(output.finding.heeds_control for output in outputs):
        return
    ordered = sorted(outputs, key=lambda output: (output.size, -len(output.ids), output.ids))
    largest = ordered[-1].size
    largest_with = {output.ids: output.size for output in ordered}
    baselines: list[Output] = []
    for size, group in itertools.groupby(ordered, key=lambda output: output.size):
        peers = list(group)
        for output in peers:
            if output.finding.needs_control and of_reference is not None:
                output.finding = _weighed_by_reference(output, of_reference, baselines, policy)
            elif output.finding.heeds_control:
                output.finding = _weighed(
                    output, baselines, size < largest, largest_with[output.ids] > size, policy
                )
        for output in peers:
            if output.steady and output.finding.verdict in PASSING and _adds_to(baselines, output):
                baselines.append(output)


def _adds_to(baselines: Sequence[Output], output: Output) -> bool:
    if len(baselines) >= _BASELINES:
        return all(len(output.ids) > len(baseline.ids) for baseline in baselines)
    return all(baseline.ids[: len(output.ids)] != output.ids for baseline in baselines)


def _weighed_by_reference(
    output: Output, of_reference: Sequence[Output], baselines: Sequence[Output], policy: Policy
) -> Finding:
    if of_reference:
        return _weighed(output, of_reference, False, False, policy)
    own = _weighed(output, baselines, False, False, policy)
    if own.verdict == "corrupt":
        return own
    reason = f"{output.finding.reason}; its reference, {output.case.target_facts.reference}, proves no health"
    return output.finding._replace(reason=f"{reason} on this prompt, and so cannot decide")


def _run_of(baseline: Output, beside: Output, own_words: str) -> str:
    target = baseline.case.target
    whose = own_words if target == beside.case.target else f"the reference {target}'s"
    return f"{whose} run at capacity {baseline.size[0]}"


def _weighed(
    output: Output, baselines: Sequence[Output], has_larger: bool, repeated: bool, policy: Policy
) -> Finding:
    finding, ids = output.finding, output.ids
    baseline = max(baselines, key=lambda baseline: shared_prefix(ids, baseline.ids), default=None)
    shared = shared_prefix(ids, baseline.ids) if baseline else 0
    if baseline and shared < min(len(ids), len(baseline.ids)):
        return _departed(output, baseline, shared, policy)
    if not finding.needs_control:
        return finding
    if baseline and shared >= finding.needs_control:
        reason = f"{finding.reason}, and {_run_of(baseline, output, 'the')} does the same"
        return finding._replace(verdict=finding.if_cleared, reason=reason, onset=None)
    if has_larger:
        verdict = finding.if_cleared if finding.score or repeated else "plausible"
        reason = f"{finding.reason}; as the run of smallest capacity, it is the baseline for the others"
        return finding._replace(verdict=verdict, reason=reason, onset=None)
    remedy = "a sound run of this cell at a smaller capacity" + (
        "" if finding.score else ", or the source's weights,"
    )
    return finding._replace(reason=f"{finding.reason}; {remedy} would tell rounding from a fault")


def _departed(output: Output, baseline: Output, at: int, policy: Policy) -> Finding:
    finding, case = output.finding, output.case
    model = case.model_facts
    differs = f"from token {at} it differs from " + _run_of(baseline, output, "the same target's")
    finding = finding._replace(onset=at)
    if finding.score:
        # A baseline that happened to meet no close call shows less noise than the model has.
        floor = policy.limits(model.precision).window_gap / 2
        limit = max(policy.control_factor * baseline.finding.worst_window, floor)
        if finding.needs_control and finding.worst_window > limit:
            reason = f"{differs}, with gaps up to {finding.max_gap:.3g}, far above that run's"
            symptom = name_symptom(output.ids, at, finding.score, case)
            return finding._replace(verdict="corrupt", reason=reason, symptom=symptom)
        remedy = "a prompt with wide margins, such as `builtin: long`,"
    else:
        sign = symptoms.degenerate(output.ids, model.vocab_size, case.prompt_ids, model.eos_ids, at)
        if sign:
            return finding._replace(
                verdict="corrupt", reason=f"{differs}, and is not text", symptom=sign.symptom
            )
        remedy = "scoring it with the source's weights"
    return finding._replace(verdict="suspect", reason=f"{differs}; {remedy} would decide")
