"""Warnings about prompts on which a healthy run cannot be expected to be token-exact."""

from collections.abc import Sequence

from kvcliff.judge.case import Case, Judgement
from kvcliff.judge.policy import Policy


def warnings(cases: Sequence[Case], judgements: Sequence[Judgement], policy: Policy) -> list[str]:
    """One line for each model and prompt whose oracle meets a near tie within the tokens asked for."""
    first_ties: dict[tuple[str, str], tuple[int, float]] = {}
    for case, judgement in zip(cases, judgements, strict=True):
        if case.settings.temperature or not case.target_is_current:
            continue
        record = judgement.record
        margins = case.reference.margins if case.reference else ()
        if score := case.scores.get(record.judged_ids):
            # Past the first difference the margins belong to another text than the oracle's own.
            on_path = (
                len(score.margins) if judgement.first_divergence is None else judgement.first_divergence + 1
            )
            margins += score.margins[len(margins) : on_path]
        margins = margins[: case.settings.tokens]
        if margins and min(margins) < policy.near_tie:
            tie = next((at, margin) for at, margin in enumerate(margins) if margin < policy.near_tie)
            place = record.model, record.prompt
            first_ties[place] = min(tie, first_ties.get(place, tie))
    return [
        f"Prompt '{prompt}' has a near tie on model '{model}' at token {at} (margin {margin:.2g}), where a "
        "healthy run may drift. For token-exact runs use a prompt with wide margins, such as `builtin: long`."
        for (model, prompt), (at, margin) in sorted(first_ties.items())
    ]
