"""A diagnosis as it is stored and printed with --json. docs/investigating.md lists its keys."""

from collections.abc import Collection, Iterable
from dataclasses import asdict
from typing import Any

from kvcliff.config.models import Model
from kvcliff.investigate.driver import Investigation
from kvcliff.investigate.findings import Diagnosis, Edge
from kvcliff.investigate.search import budget
from kvcliff.investigate.shapes import ready_form
from kvcliff.investigate.trials import Evidence, Experiment, Trial
from kvcliff.reports.diagnoses import verdicts_by_run
from kvcliff.rows import Table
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
            "gpu": [attempt.gpu and attempt.gpu.model_dump() for attempt in evidence[trial]],
        }
        for trial, purpose in diagnosis.trials.items()
    ]
    document: Document = {
        "format": FORMAT,
        **asdict(investigation.subject),
        "bundle_id": investigation.model.facts.bundle_id,
        **identity.model_dump(),
        "facts": dict(identity.facts),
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
        "probes": _entries(investigation.probes),
        "variants": _entries(investigation.variants),
    }
    table = investigation.lab.table()
    rows = table.rows
    ledger = verdicts_by_run(rows, document)
    times = [row.last_run for row in rows if row.last_run and ledger.keys() & row.run_ids.split()]
    dismissed = _dismissed(investigation, table, ledger)
    form = ready_form(investigation.model) if investigation.probes else None
    return document | {
        "probe_form": str(form) if form else None,
        "notes": [*diagnosis.notes, *_caveats(dismissed, table.notices.get(investigation.subject.target))],
        "dismissed": dismissed,
        "last_run": max(times, default=None),
        "ledger": dict(sorted(ledger.items())),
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


def _dismissed(investigation: Investigation, table: Table, seen: Collection[str]) -> list[Document]:
    """On this build, of the model or in a cell of the search: the answer might differ if they counted."""
    return [
        {"run_id": record.run_id, "why": record.dismissed}
        for entry in table.entries
        for row in [entry.row]
        if row.current_build and row.target == investigation.subject.target
        if row.bundle_id == investigation.model.facts.bundle_id
        or any(run in seen for run in row.run_ids.split())
        for record in entry.dismissed
    ]


def _caveats(dismissed: list[Document], notice: str | None) -> list[str]:
    runs = "; ".join(f"{each['run_id']} ({each['why']})" for each in dismissed)
    return list(
        filter(None, [runs and f"This answer relies on dismissed runs not counting: {runs}.", notice])
    )


def _entries(models: dict[str, Model]) -> Document:
    return {name: spec.model_dump(mode="json", exclude_unset=True) for name, spec in models.items()}


def _described(investigation: Investigation, trial: Trial, purpose: str) -> Document:
    model = investigation.model_name(trial)
    return {"cell": str(trial), "purpose": purpose, "model": model, "settings": trial.settings.model_dump()}


def _runs(evidence: Evidence, trials: Iterable[Trial]) -> list[str]:
    return list(
        dict.fromkeys(each.run_id for trial in trials for each in evidence.get(trial, ()) if each.run_id)
    )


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
