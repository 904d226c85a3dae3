"""Could a healthy sampler have drawn this output? Every bound here errs towards yes."""

import math

from kvcliff.core.records import ModelFacts
from kvcliff.judge.gaps import first_above, window_sums
from kvcliff.judge.policy import Policy
from kvcliff.judge.symptoms import repeated_id
from kvcliff.models.oracle.data import Score

_LARGEST_VOCABULARY = 1 << 20
# Rounding moves the logits that the target samples from. Each token is forgiven this much, in nats.
_SLACK = {"fp32": 0.0, "fp16": 0.1, "int8": 0.2, "int4": 0.5}


def unlikely_from(
    ids: tuple[int, ...], score: Score, temperature: float, model: ModelFacts, policy: Policy
) -> int | None:
    """Where the output becomes less likely than the policy's odds, or None."""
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

    onsets = []
    for width in {1, min(4, policy.window_tokens), min(12, policy.window_tokens), policy.window_tokens}:
        # One token of a 4-bit model can be far off, so there the slack counts for a few more.
        end = first_above(window_sums(surprises, width), _sum_limit(width, budget) + 4 * slack)
        if end is not None:
            start = max(0, end - width + 1)
            peak = max(surprises[start : end + 1])
            onsets.append(next(at for at in range(start, end + 1) if surprises[at] >= peak / 2))

    # The oracle soon expects a repeated id to go on, so no single draw need be surprising.
    if stuck := repeated_id(ids[: len(surprises)], harmless=model.eos_ids):
        repeats = range(stuck.start + 1, stuck.end)
        cost = sum(
            max(0.0, _cost(score.gaps[at], doubts[at], cold, log_vocabulary) - slack) for at in repeats
        )
        if surprises[stuck.start] + cost > budget:
            onsets.append(stuck.start)
    return min(onsets, default=None)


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
