"""What a dry run shows: the next experiment, and those that follow if nothing surprises."""

from kvcliff.investigate.question import Question
from kvcliff.investigate.search import advance
from kvcliff.investigate.trials import Attempt, Evidence, Experiment


def forecast(question: Question, evidence: Evidence) -> list[Experiment]:
    """Supposes that a trial repeats its last outcome, or else fails from the smallest size known to."""
    supposed = {trial: list(attempts) for trial, attempts in evidence.items()}
    experiments = []
    while (diagnosis := advance(question, supposed)).next:
        experiments.append(diagnosis.next)
        trial, asked = diagnosis.next.trial, diagnosis.question
        failing = [each for each, attempts in supposed.items() if any(a.outcome == "bad" for a in attempts)]
        edge = min(
            (size for each in failing if (size := asked.size_of(each) or 0) > asked.good), default=asked.bad
        )
        attempts = supposed.setdefault(trial, [])
        decided = [each for each in attempts if each.outcome in ("good", "bad")]
        guess = Attempt("bad" if getattr(trial.settings, asked.axis) >= edge else "good")
        attempts.append(decided[-1] if decided else guess)
    return experiments
