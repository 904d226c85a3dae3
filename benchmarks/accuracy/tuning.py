"""The judge's limits: multiples of the worst healthy gaps in the tuning half."""

import math

from kvcliff.judge.gaps import excess_gaps, window_sums
from kvcliff.judge.policy import Policy


def _rounded_up(value):
    step = 10 ** (math.floor(math.log10(value)) - 1)
    return round(math.ceil(value / step) * step, 6)


def _worst(trials, precisions):
    """The largest gap and the largest window of the healthy greedy runs, controls included."""
    series = [
        excess_gaps(score, case.model_facts.precision)
        for trial in trials
        if not trial.run.fault and not trial.run.temperature
        for case in (trial.case, trial.control)
        if case.model_facts.precision in precisions
        for score in case.scores.values()
    ]
    return max(map(max, series)), max(max(window_sums(gaps, Policy().window_tokens)) for gaps in series)


def tuned_policy(trials):
    """The multiples leave room for longer runs and other models than those measured here.

    fp16 and int8 share their limits: bf16 is declared as fp16, and keeps only 8 bits too. At int4
    faults lie close to the noise, so there is less room, and the control weighs all large gaps.
    """
    gap, window = _worst(trials, {"fp16", "int8"})
    fine = {"noise_gap": 2 * gap, "max_gap": 3 * gap, "window_gap": 4 * window}
    gap, window = _worst(trials, {"int4"})
    coarse = fine | {"max_gap": 2 * gap, "window_gap": 2 * window}
    fine, coarse = ({name: _rounded_up(value) for name, value in each.items()} for each in (fine, coarse))
    return Policy(fp16=fine, int8=fine, int4=coarse)
