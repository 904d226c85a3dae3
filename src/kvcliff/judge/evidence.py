"""Evidence that a sample was not drawn from the oracle's model, added up over its tokens.

At each token several bettors stake that it lies further below the best logit than a healthy sampler's
would. A payout is a likelihood ratio, so it averages 1 if the sampler is healthy. It rises with the gap, so
it averages less under top-k, top-p, min-p or a colder temperature. Each token adds 1 to every bettor's
wealth, which lets a fault start anywhere (the Shiryaev-Roberts statistic). By Doob's inequality their mean
wealth reaches 1/odds within n healthy tokens with a chance of at most n * odds.
"""

import bisect
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kvcliff.core.records import ModelFacts, Precision
from kvcliff.core.temperatures import TEMPERATURES
from kvcliff.models.oracle.data import Score

Payouts = Sequence[float]  # of one token, to each bettor

_LARGEST_VOCABULARY = 1 << 20
_STORED_ROUNDING = 1e-3  # nats
_NOTABLE = 3.0  # nats
# Each bettor expects a share of the tokens to be drawn so many times hotter: at infinity, blindly.
_BETTORS = ((1.1, 1.0), (1.3, 1.0), (1.9, 1.0), (1.9, 0.2), (3.0, 0.05), (math.inf, 0.01), (math.inf, 0.3))

LEAST_PAYOUTS = tuple(1 - share for _, share in _BETTORS)


class _Allowance(NamedTuple):
    """What rounding does to a healthy sample. benchmarks/sampled checks these."""

    noise: float  # it acts as a temperature, which adds to the sampler's in squares
    most: float  # nats that one token can count for, since a single logit may be far off


_ALLOWANCES: dict[Precision, _Allowance] = {
    "fp32": _Allowance(0.0, 100.0),
    "fp16": _Allowance(0.25, 100.0),
    "int8": _Allowance(0.25, 100.0),
    "int4": _Allowance(0.66, 6.0),
}


def healthy_temperature(temperature: float, precision: Precision) -> float | None:
    """The coldest stored temperature that covers a sampler and its rounding. None if there is none."""
    warmed = math.hypot(temperature, _ALLOWANCES[precision].noise)
    return next((each for each in TEMPERATURES if each >= warmed), None)


def payouts(score: Score, temperature: float, model: ModelFacts) -> list[Payouts]:
    """What each token pays. Empty for a score that lacks the sums, or a temperature above them all."""
    healthy = healthy_temperature(temperature, model.precision)
    if healthy is None or not score.log_sums:
        return []
    null = TEMPERATURES.index(healthy)
    bettors = [(bisect.bisect_left(TEMPERATURES, healthy * factor), share) for factor, share in _BETTORS]
    coldness = [*(1 / each for each in TEMPERATURES), 0.0]
    log_vocabulary = math.log(model.vocab_size or _LARGEST_VOCABULARY)
    most = _ALLOWANCES[model.precision].most

    def paid(gap: float, sums: Sequence[float]) -> Iterator[float]:
        for at, share in bettors:
            log_ratio = gap * (coldness[null] - coldness[at]) + sums[null] - sums[at] - _STORED_ROUNDING
            yield min(1 - share + share * math.exp(min(log_ratio, 200.0)), math.exp(most))

    return [
        tuple(paid(gap, (*sums, log_vocabulary)))
        for gap, sums in zip(score.gaps, score.log_sums, strict=True)
    ]


def alarm(tokens: Iterable[Payouts], odds: float) -> range | None:
    """The tokens that first add up to more than `odds` allows, from the first that weighs much."""
    seen: list[Payouts] = []
    wealth: list[float] = []
    for paid in tokens:
        seen.append(paid)
        wealth = [(held + 1) * each for held, each in zip(wealth or [0.0] * len(paid), paid, strict=True)]
        if sum(wealth) * odds >= len(wealth):
            richest = wealth.index(max(wealth))
            return range(_onset([math.log(max(each[richest], 1e-300)) for each in seen]), len(seen))
    return None


def _onset(nats: Sequence[float]) -> int:
    start, total, most = 0, 0.0, -math.inf
    for at in reversed(range(len(nats))):
        total += nats[at]
        if total > most:
            start, most = at, total
    peak = max(nats[start:])
    return next(at for at in range(start, len(nats)) if nats[at] >= min(peak, peak / 3, _NOTABLE))
