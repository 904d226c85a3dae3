"""How many device runs the search takes, and whether what it claims is true, on SIMULATED faults.

python benchmarks/investigate_search.py [FAULTS_OF_EACH_KIND [SEED [EXTRA_RUNS]]]
"""

import random
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import investigate_faults as faults
from investigate_faults import Fault, Scene

_PLAIN = [
    *faults.MONOTONE,
    faults.gpu_memory_limit,
    faults.gpu_limit_by_chance,
    *faults.REBUILT,
    *faults.INSEPARABLE,
    *faults.NOT_MONOTONE,
    faults.obstructed,
    faults.near_a_memory_limit,
]
KINDS: dict[str, Callable[[Scene], Fault]] = {
    **{kind.__name__: kind for kind in _PLAIN},
    "flaky_30_to_70_percent": partial(faults.flaky, low=0.3, high=0.7),
    "flaky_70_to_90_percent": partial(faults.flaky, low=0.7, high=0.9),
}


def measure(kind: str, count: int, seed: int, extra_runs: int) -> str:
    runs, right, exact, misled, wrong = [], 0, 0, 0, Counter[str]()
    for number in range(count):
        rng = random.Random(f"{seed} {kind} {number}")
        fault = KINDS[kind](Scene.random(rng))
        fault.question = replace(fault.question, extra_runs=extra_runs)
        diagnosis = fault.investigate(rng)
        runs.append(fault.runs)
        right += fault.is_named_by(diagnosis)
        exact += diagnosis.last_good is not None and diagnosis.first_bad == diagnosis.last_good + 1
        claims = fault.wrong_claims(diagnosis)
        misled += bool(claims)
        wrong.update(claims)
    which = ", ".join(f"{claim} ({times})" for claim, times in wrong.most_common())
    cells = [kind.replace("_", " "), f"{statistics.median(runs):g}", max(runs), exact, right, misled, which]
    return "| " + " | ".join(map(str, cells)) + " |"


def main(count: int = 100, seed: int = 0, extra_runs: int = 0) -> None:
    print(f"Simulated faults, {count} of each kind, seed {seed}, {extra_runs} extra runs.\n")
    print("| Fault | Median runs | Most runs | Exact edge | Right cause | With a wrong claim | Which |")
    print("|---|---|---|---|---|---|---|")
    for kind in KINDS:
        print(measure(kind, count, seed, extra_runs), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
