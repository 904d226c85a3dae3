"""A diagnosis as it is stored and printed with --json. docs/investigating.md lists its keys."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from kvcliff.investigate.driver import Investigation
from kvcliff.investigate.findings import Diagnosis, Edge
from kvcliff.investigate.search import budget
from kvcliff.investigate.trials import Evidence, Experiment, Trial
from kvcliff.running.targets import target_facts

FORMAT = 1

Document = dict[str, Any]


def document_of(investigation: Investigation) -> Document:
    diagnosis, evidence, target = investigation.diagnosis, investigation.evidence, investigation.target
    question, identity = diagnosis.question, investigation.target.identity
    assert identity
    planted = target_facts(investigation.lab.config.targets[investigation.subject.target], target).planted
    experiments = [
        {
            **_described(investigation, trial, purpose),
            "verdicts": [attempt.verdict for attempt in evidence[trial]],
            "outcomes": [attempt.outcome for attempt in evidence[trial]],
            "runs": _runs(evidence, [trial]),
        }
        for trial, purpose in diagnosis.trials.items()
    ]
    return {
        "format": FORMAT,
        **asdict(investigation.subject),
        "bundle_id": investigation.model.facts.bundle_id,
        **identity.model_dump(),
        "evidence": "planted" if planted else "measured",
        "summary": _summary(diagnosis),
        "complete": diagnosis.next is None,
        "axis": question.axis,
        "good": question.good,
        "bad": question.bad,
        "settings": question.base.model_dump(exclude={str(question.axis)}),
        "state": str(question.shape) if question.shape else None,
        "last_good": diagnosis.last_good,
        "first_bad": diagnosis.first_bad,
        "exact": _is_exact(diagnosis),
        "monotone": diagnosis.monotone,
        "notes": diagnosis.notes,
        "causes": [
            {
                "name": name,
                "status": finding.status,
                "evidence": f"{finding.why} Runs: {', '.join(runs)}." if runs else finding.why,
                "why": finding.why,
                "runs": runs,
            }
            for name, finding in diagnosis.causes.items()
            for runs in [_runs(evidence, finding.trials)]
        ],
        "device_runs": len(_runs(evidence, diagnosis.trials)),
        "experiments": experiments,
        "probes": {
            name: spec.model_dump(mode="json", exclude_unset=True)
            for name, spec in investigation.probes.items()
        },
    }


def plan_of(investigation: Investigation, experiments: list[Experiment]) -> Document:
    """What --dry-run adds. Only the first experiment is certain."""
    seconds = investigation.seconds_per_run()
    return {
        "next": [_described(investigation, each.trial, each.purpose) for each in experiments],
        "expected_runs": len(experiments),
        "expected_seconds": None if seconds is None else round(seconds * len(experiments), 1),
        "budget": budget(investigation.question),
    }


def _described(investigation: Investigation, trial: Trial, purpose: str) -> Document:
    model = investigation.model_name(trial)
    return {"cell": str(trial), "purpose": purpose, "model": model, "settings": trial.settings.model_dump()}


def _runs(evidence: Evidence, trials: Iterable[Trial]) -> list[str]:
    return list(dict.fromkeys(each.run_id for trial in trials for each in evidence[trial] if each.run_id))


def _is_exact(diagnosis: Diagnosis) -> bool:
    low, high = diagnosis.last_good, diagnosis.first_bad
    return low is not None and high is not None and Edge(low, high).exact


def _summary(diagnosis: Diagnosis) -> str:
    supported, still_open = diagnosis.named("supported"), diagnosis.named("open")
    axis = "capacity" if diagnosis.question.axis == "capacity" else "a prompt length of"
    if diagnosis.first_bad is None and not supported:
        return "The search is not finished." if diagnosis.next else "No edge was found."
    edge = "It comes and goes"
    if diagnosis.last_good is not None:
        edge = f"It passes at {axis} {diagnosis.last_good} and fails at {diagnosis.first_bad}"
    if diagnosis.next:
        return f"{edge}; the search is not finished."
    if not supported:
        return f"{edge}; no cause was shown, and {', '.join(still_open) or 'none'} stayed open."
    rest = f", with {', '.join(still_open)} still open" if still_open else ""
    return f"{edge}; the runs support {' and '.join(supported)}{rest}."
