"""The gate's answer as it is stored and printed with --json. docs/investigating.md lists its keys."""

from dataclasses import asdict
from typing import Any

from kvcliff.gate.driver import Gate
from kvcliff.gate.status import Assessment, Outcome, assess, label
from kvcliff.investigate.trials import describe
from kvcliff.rows import Entry, Table
from kvcliff.tables.builds import Build, measured_by_build
from kvcliff.tables.envelope import envelope

FORMAT = 1

Document = dict[str, Any]


def document_of(gate: Gate, table: Table) -> Document:
    own = (each for each in table.entries if (each.row.model, each.row.target) == (gate.model, gate.target))
    builds = measured_by_build(own)
    if gate.build:
        builds.setdefault(gate.build, [])
    answers = {build: assess(gate.checks, gate.prompt_ids, entries) for build, entries in builds.items()}
    now = (
        answers[gate.build]
        if gate.build and not gate.obstacle
        else Assessment("untested", gate.obstacle or "")
    )
    listed = [
        {
            **build._asdict(),
            "current": build == gate.build,
            "status": now.status if build == gate.build else answers[build].status,
            **envelope([entry.row for entry in entries]),
        }
        for build, entries in builds.items()
    ]
    return {
        "format": FORMAT,
        **(gate.build._asdict() if gate.build else dict.fromkeys(Build._fields)),
        "model": gate.model,
        "target": gate.target,
        "prompt": gate.prompt,
        "status": now.status,
        "summary": now.summary,
        "notes": _notes(now),
        "criteria": asdict(gate.criteria),
        "checks": [_check(each) for each in now.outcomes],
        "faults": [_fault(each) for each in now.faults],
        "not_covered": [label(each) for each in now.not_covered],
        "envelope": envelope([each.row for each in builds[gate.build]]) if gate.build else None,
        "builds": listed,
        "builds_needing_guard": [each for each in listed if each["status"] != "fixed"],
    }


def _check(outcome: Outcome) -> Document:
    check, row = outcome.check, outcome.entry.row if outcome.entry else None
    return {
        "cell": f"{describe(check.settings)}, {check.settings.tokens} tokens",
        "kind": check.kind,
        "settings": check.settings.model_dump(),
        "met": outcome.shortfall is None,
        "verdict": outcome.verdict,
        "reason": outcome.shortfall or (row.reason if row else ""),
        "runs": row.run_ids.split() if row else [],
    }


def _fault(entry: Entry) -> Document:
    row = entry.row
    return {"cell": label(entry), "prompt": row.prompt, "reason": row.reason, "runs": row.run_ids.split()}


def _notes(assessment: Assessment) -> list[str]:
    """What a pass does not show."""
    if assessment.status != "fixed":
        return []
    rows = [each.entry.row for each in assessment.outcomes if each.entry and each.check.kind != "envelope"]
    notes = []
    if any(row.tokens_per_s is None for row in rows):
        notes.append("Some runs reported no decode time, so their speed was not checked.")
    elif any(row.ceiling_tokens_per_s is None for row in rows):
        notes.append(
            "Speed was held only to the target's other runs. Set its `bandwidth_gb_s` for a ceiling."
        )
    if any(each.shortfall for each in assessment.outcomes if each.check.settings.turns > 1):
        notes.append("A second turn in the same process was not shown to be exact.")
    return notes
