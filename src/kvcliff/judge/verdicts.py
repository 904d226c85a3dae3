"""The judge's entry point: every case in, one judgement each out."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from kvcliff.judge import attempts, speed
from kvcliff.judge.attempts import Attempt
from kvcliff.judge.case import PASSING, Case, Judgement
from kvcliff.judge.controls import Output, weigh_against_controls
from kvcliff.judge.findings import Finding, examine
from kvcliff.judge.gaps import shared_prefix
from kvcliff.judge.policy import Policy
from kvcliff.records import Frozen


def judge(cases: Sequence[Case], policy: Policy) -> list[Judgement]:
    """In the order of `cases`. No judgement depends on that order, or on the order of the records."""
    examined: dict[Hashable, Finding] = {}
    outputs = [_outputs(case, policy, examined) for case in cases]

    # One model on one target and build: the runs that can be held to each other.
    families: dict[Hashable, list[int]] = defaultdict(list)
    for at, case in enumerate(cases):
        families[case.target, _values(case.identity), case.model_facts.bundle_id].append(at)

    for family in families.values():
        by_prompt: dict[Hashable, list[Output]] = defaultdict(list)
        for at in family:
            if not cases[at].settings.temperature:
                by_prompt[cases[at].prompt_ids].extend(outputs[at].values())
        for comparable in by_prompt.values():
            weigh_against_controls(comparable, policy)

    decided = [_decide(case, own) for case, own in zip(cases, outputs, strict=True)]
    paces = [_pace(case, attempt) for case, attempt in zip(cases, decided, strict=True)]
    too_fast: dict[int, bool] = {}
    for family in families.values():
        too_fast.update(
            zip(family, speed.impossible_speeds([paces[at] for at in family], policy), strict=True)
        )
    agreements = _agreements(cases, decided)
    return [_judgement(decided[at], paces[at], too_fast[at], agreed) for at, agreed in enumerate(agreements)]


def _values(frozen: Frozen) -> Hashable:
    """Several times faster to hash and compare than the model itself."""
    return tuple(vars(frozen).values())


def _outputs(case: Case, policy: Policy, examined: dict[Hashable, Finding]) -> dict[tuple[int, ...], Output]:
    """The distinct outputs of a case. Most cells of a study return the same few, so findings are shared."""
    settings = case.settings
    bounds: dict[tuple[int, ...], int] = {}
    for record in case.records:
        if attempts.has_output(record):
            bound = record.bound_capacity or settings.capacity
            bounds[record.token_ids] = max(bound, bounds.get(record.token_ids, 0))
    steady = len(bounds) < 2 or attempts.outputs_agree(list(bounds), settings.tokens)
    outputs = {}
    for ids, bound in bounds.items():
        oracle = id(case.reference), id(case.scores.get(ids))
        key = ids, oracle, case.prompt_ids, _values(case.model_facts), settings.temperature, settings.tokens
        finding = examined.get(key) or examined.setdefault(key, examine(ids, case, policy))
        outputs[ids] = Output(case, ids, (bound, settings.capacity), steady, finding)
    return outputs


def _decide(case: Case, outputs: dict[tuple[int, ...], Output]) -> Attempt:
    weighed = [
        attempts.weigh(record, outputs[record.token_ids].finding, case)
        for record in case.records
        if attempts.has_output(record)
    ]
    return attempts.combine(weighed, case, all(output.steady for output in outputs.values()))


def _pace(case: Case, attempt: Attempt) -> speed.Pace:
    limit = speed.ceiling(case.target_facts.bandwidth_gb_s, case.model_facts.bytes_per_token)
    healthy = attempt.verdict in PASSING or attempt.verdict in ("capped", "truncated")
    record = attempt.record
    return speed.Pace(
        speed.tokens_per_s(record), limit, healthy, record.bound_capacity or case.settings.capacity
    )


def _agreements(cases: Sequence[Case], decided: Sequence[Attempt]) -> Iterator[str | None]:
    """How many leading tokens each case shares with the same cell on its `reference:` target."""
    wanted = {case.target_facts.reference for case in cases}
    latest: dict[Hashable, tuple[bool, str, str, tuple[int, ...]]] = {}
    for case, (_, _, record, *_) in zip(cases, decided, strict=True):
        if case.target in wanted and attempts.has_output(record):
            key = case.target, case.model_facts.bundle_id, case.prompt_ids, _values(case.settings)
            run = case.target_is_current, record.started, record.run_id, record.token_ids
            latest[key] = max(run, latest.get(key, run))
    for case, (_, _, record, *_) in zip(cases, decided, strict=True):
        name = case.target_facts.reference
        other = (
            latest.get((name, case.model_facts.bundle_id, case.prompt_ids, _values(case.settings)))
            if name
            else None
        )
        if other is None or case.settings.temperature or not attempts.has_output(record):
            yield None
        else:
            ours, theirs = record.token_ids, other[-1]
            total = max(min(len(ours), len(theirs)), min(max(len(ours), len(theirs)), case.settings.tokens))
            yield f"{shared_prefix(ours, theirs)}/{total}"


def _judgement(attempt: Attempt, pace: speed.Pace, too_fast: bool, agreement: str | None) -> Judgement:
    finding = attempt.finding or Finding(attempt.verdict, "")
    return Judgement(
        verdict=attempt.verdict,
        reason=f"{attempt.reason[0].upper()}{attempt.reason[1:]}.",
        record=attempt.record,
        first_divergence=finding.first_divergence,
        onset=finding.onset,
        symptom=attempt.symptom,
        max_gap=finding.max_gap,
        mean_gap=finding.mean_gap,
        min_margin=finding.min_margin,
        tokens_per_s=pace.tokens_per_s,
        ceiling_tokens_per_s=pace.ceiling,
        impossible_speed=too_fast,
        reference_agreement=agreement,
    )
