"""How many device runs the search takes, and whether what it claims is true, on SIMULATED faults.

python benchmarks/investigate_search.py [FAULTS_OF_EACH_KIND [SEED]]
"""

import random
import statistics
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial

from investigate_faults import MONOTONE, NOT_MONOTONE, Fault, Scene, flaky, near_a_memory_limit, obstructed

KINDS: dict[str, Callable[[Scene], Fault]] = {
    **{kind.__name__: kind for kind in [*MONOTONE, *NOT_MONOTONE, obstructed, near_a_memory_limit]},
    "flaky_30_to_70_percent": partial(flaky, low=0.3, high=0.7),
    "flaky_70_to_90_percent": partial(flaky, low=0.7, high=0.9),
}


def measure(kind: str, faults: int, seed: int) -> str:
    runs, right, exact, misled, wrong = [], 0, 0, 0, Counter[str]()
    for number in range(faults):
        rng = random.Random(f"{seed} {kind} {number}")
        fault = KINDS[kind](Scene.random(rng))
        diagnosis = fault.investigate(rng)
        runs.append(fault.runs)
        right += fault.is_named_by(diagnosis)
        exact += diagnosis.last_good is not None and diagnosis.first_bad == diagnosis.last_good + 1
        claims = fault.wrong_claims(diagnosis)
        misled += bool(claims)
        wrong.update(claims)
    which = ", ".join(f"{claim} ({count})" for claim, count in wrong.most_common())
    cells = [kind.replace("_", " "), f"{statistics.median(runs):g}", max(runs), exact, right, misled, which]
    return "| " + " | ".join(map(str, cells)) + " |"


def main(faults: int = 100, seed: int = 0) -> None:
    print(f"Simulated faults, {faults} of each kind, seed {seed}.\n")
    print("| Fault | Median runs | Most runs | Exact edge | Right cause | With a wrong claim | Which |")
    print("|---|---|---|---|---|---|---|")
    for kind in KINDS:
        print(measure(kind, faults, seed), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
