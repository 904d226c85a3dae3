"""Could a healthy sampler have drawn this output? Every bound here errs towards yes."""

import math
from collections.abc import Iterator, Sequence

from kvcliff.core.records import ModelFacts
from kvcliff.judge import evidence
from kvcliff.judge.gaps import first_above, window_sums
from kvcliff.judge.policy import Policy
from kvcliff.judge.symptoms import repeated_id, salad
from kvcliff.models.oracle.data import Score

COOL = 0.8  # up to this temperature, a healthy sample stays far from word salad
SURELY_SALAD = 11.0  # by the measure of `symptoms.salad`

_LARGEST_VOCABULARY = 1 << 20
# Rounding moves the logits that the target samples from. Each token is forgiven this much, in nats.
_SLACK = {"fp32": 0.0, "fp16": 0.1, "int8": 0.2, "int4": 0.5}


def unlikely_from(
    ids: tuple[int, ...],
    score: Score,
    temperature: float,
    model: ModelFacts,
    policy: Policy,
    paid: Sequence[evidence.Payouts] = (),
) -> int | None:
    """Where the output becomes less likely than the policy's odds, or None.

    `paid` is its `evidence.payouts`. Without any, as for a score of the first release, short stretches are
    held to looser bounds.
    """
    budget = -math.log(policy.sampled_odds)
    log_vocabulary = math.log(model.vocab_size or _LARGEST_VOCABULARY)
    cold = 1 / max(temperature, 1e-6)
    slack = _SLACK[model.precision] * max(cold, 1.0)
    doubts = score.doubts or (0.0,) * len(score.gaps)
    measured = score.surprises or [max(0.0, gap - log_vocabulary) for gap in score.gaps]
    surprises = [
        max(0.0, _surprise(gap, doubt, surprise, cold, log_vocabulary) - slack)
        for gap, doubt, surprise in zip(score.gaps, doubts, measured, strict=True)
    ]
    onsets = [] if paid else list(_unlikely_stretches(surprises, budget, slack, policy.window_tokens))
    if stretch := evidence.alarm(paid, policy.sampled_odds):
        onsets.append(stretch.start)
    if paid and temperature <= COOL and (words := salad(score, SURELY_SALAD)):
        onsets.append(words.start)

    # The oracle soon expects a repeated id to go on, so no single draw need be surprising.
    if stuck := repeated_id(ids[: len(surprises)], harmless=model.eos_ids):
        repeats = range(stuck.start + 1, stuck.end)
        cost = sum(
            max(0.0, _cost(score.gaps[at], doubts[at], cold, log_vocabulary) - slack) for at in repeats
        )
        if surprises[stuck.start] + cost > budget:
            onsets.append(stuck.start)
    return min(onsets, default=None)


def _unlikely_stretches(
    surprises: Sequence[float], budget: float, slack: float, window: int
) -> Iterator[int]:
    for width in {1, min(4, window), min(12, window), window}:
        # One token of a 4-bit model can be far off, so there the slack counts for a few more.
        end = first_above(window_sums(surprises, width), _sum_limit(width, budget) + 4 * slack)
        if end is not None:
            start = max(0, end - width + 1)
            peak = max(surprises[start : end + 1])
            yield next(at for at in range(start, end + 1) if surprises[at] >= peak / 2)


def _surprise(gap: float, doubt: float, surprise: float, cold: float, log_vocabulary: float) -> float:
    """A lower bound on the surprise at temperature 1/cold, from the figures at temperature 1."""
    if cold >= 1:  # every token of the tail shrinks at least as much as the one chosen
        return surprise + max(0.0, gap * (cold - 1) - doubt)
    return surprise * cold + (1 - cold) * (doubt - log_vocabulary)  # Hölder's inequality


def _cost(gap: float, doubt: float, cold: float, log_vocabulary: float) -> float:
    """A lower bound on -ln of the token's own probability at temperature 1/cold."""
    normaliser = max(0.0, doubt * cold - (cold - 1) * log_vocabulary) if cold >= 1 else doubt
    return gap * cold + normaliser


def _sum_limit(width: int, budget: float) -> float:
    """A healthy surprise is at most exponential. This is Chernoff's bound on a sum of `width` of them."""
    limit = width + budget
    for _ in range(20):
        limit = width + budget + width * math.log(limit / width)
    return budget if width == 1 else limit
