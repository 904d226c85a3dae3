"""False alarms and misses of the judge, beside three rules in use: `python benchmarks/accuracy/run.py`.

The first run takes about 20 core-minutes and needs llama-server; it keeps its outputs and scores
in ~/.cache/kvcliff-benchmarks. Limits are set on half of the prompts; the other half is reported.
"""

import sys
from collections import Counter

import plan
from trials import trials
from tuning import tuned_policy

from kvcliff.core.proof import PASSING
from kvcliff.judge.policy import Policy
from kvcliff.judge.verdicts import judge
from rules import RULES


def verdict(trial, *, with_control=True):
    return judge([trial.control] * with_control + [trial.case], Policy())[-1].verdict


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()


def compare_rules(greedy):
    """`suspect` is no pass, so it is a false alarm or a catch. The second rule counts it the other way."""
    passes = {
        "this judge": lambda trial: verdict(trial) in PASSING,
        "this judge, if `suspect` passed": lambda trial: verdict(trial) in PASSING | {"suspect"},
        "this judge, with no control": lambda trial: verdict(trial, with_control=False) in PASSING,
    } | {name: lambda trial, rule=rule: rule(list(trial.ids), trial.oracle) for name, rule in RULES.items()}
    healthy = [trial for trial in greedy if not trial.run.fault]
    faulty = [trial for trial in greedy if trial.run.fault and not trial.traceless]
    table(
        ["Rule", f"False alarms, of {len(healthy)} healthy", f"Misses, of {len(faulty)} faulty"],
        [
            [name, sum(not rule(trial) for trial in healthy), sum(map(rule, faulty))]
            for name, rule in passes.items()
        ],
    )


def list_verdicts(reported):
    kinds = {}
    for trial in reported:
        run = trial.run
        kind = (
            ("faulty" if run.fault else "healthy", "sampled")
            if run.temperature
            else (run.fault or "healthy", run.arithmetic)
        )
        kinds.setdefault(kind, Counter())["changed no token" if trial.traceless else verdict(trial)] += 1
    rows = [
        [*kind, ", ".join(f"{n} {word}" for word, n in seen.most_common())] for kind, seen in kinds.items()
    ]
    table(["Output", "Arithmetic", "Verdicts"], sorted(rows))


def main():
    everything = [trial for model in plan.MODELS for trial in trials(model)]
    tuning = [trial for trial in everything if trial.run.prompt in plan.tuning_prompts()]
    reported = [trial for trial in everything if trial.run.prompt not in plan.tuning_prompts()]
    print(f"{len(everything)} outputs of {plan.TOKENS} tokens; {len(reported)} of them are reported.\n")
    compare_rules([trial for trial in reported if not trial.run.temperature])
    list_verdicts(reported)
    tuned = tuned_policy(tuning)
    print(
        "Limits that the tuning half gives:",
        *(f"{name}: {tuned.limits(name)}" for name in ("fp16", "int8", "int4")),
        sep="\n",
    )
    if tuned != Policy():
        sys.exit("They are not the defaults in src/kvcliff/judge/policy.py, which the tables above use.")
    print("They are the defaults.")


if __name__ == "__main__":
    main()
