"""A loss that is too small to show in one output, and shows over several prompts with the same settings."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from kvcliff.judge import symptoms
from kvcliff.judge.baselines import Output
from kvcliff.judge.policy import Policy


def weigh_losses(outputs: Iterable[Output], policy: Policy) -> None:
    """Revises the findings of the greedy outputs of one target, build, bundle and set of options."""
    pools: dict[Hashable, list[Output]] = defaultdict(list)
    for output in outputs:
        if output.finding.yardstick == "own" and not output.case.target_facts.limits:
            pools[output.case.settings].append(output)
    for pool in pools.values():
        if is_lossy(pool, policy):
            _doubt(pool)


def pooled_excess(pool: Iterable[Output]) -> tuple[float, int]:
    """The sum of the excess gaps, and the tokens, of one output for each prompt but the worst.

    A fault that one prompt alone meets says nothing of the others.
    """
    by_prompt: dict[Hashable, tuple[float, int]] = {}
    for output in pool:
        own = output.finding.total_excess, len(output.ids)
        by_prompt[output.case.conversation] = max(own, by_prompt.get(output.case.conversation, own))
    kept = sorted(by_prompt.values())[:-1]
    return sum(total for total, _ in kept), sum(tokens for _, tokens in kept)


def is_lossy(pool: Iterable[Output], policy: Policy) -> bool:
    """One window's allowance is left for chance."""
    total, tokens = pooled_excess(pool)
    return total > policy.pooled_gap * tokens + policy.int8.window_gap


def _doubt(pool: list[Output]) -> None:
    tokens = sum(len(each.ids) for each in pool)
    mean = sum((each.finding.own_mean_gap or 0) * len(each.ids) for each in pool) / tokens
    prompts = len({each.case.conversation for each in pool})
    for output in pool:
        finding = output.finding
        if finding.verdict == "drift" and finding.score and not finding.exact_against:
            reason = (
                f"{finding.reason}, but over {prompts} prompts these settings have a mean gap of {mean:.2g}, "
                "which is a loss of accuracy; wider `limits` on the target would accept it"
            )
            onset = next((at for at, gap in enumerate(finding.score.gaps) if gap), 0)
            output.finding = finding._replace(
                verdict="suspect", reason=reason, onset=onset, symptom=symptoms.LOSS, heeds_control=False
            )
