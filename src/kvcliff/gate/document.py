"""The gate's answer as it is stored and printed with --json. docs/gate.md lists its keys."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from kvcliff.gate.criteria import Check
from kvcliff.gate.question import GateQuestion
from kvcliff.gate.status import Assessment, Outcome, assess, label
from kvcliff.reports import labels
from kvcliff.rows import Entry, Table
from kvcliff.tables.builds import Build, measured_by_build
from kvcliff.tables.envelope import envelope_of

if TYPE_CHECKING:
    from kvcliff.gate.driver import Gate

FORMAT = 1
Document = dict[str, Any]


def document_of(gate: "Gate", table: Table) -> Document:
    """The answer of a gate that is at work."""
    return answer(gate.question, table, gate.obstacle)


def answer(question: GateQuestion, table: Table, obstacle: str | None = None) -> Document:
    """What the table says to a question. An `obstacle` is why the gate could not finish its runs."""
    asked, checks = question.build, question.checks
    builds = _builds(question, table)
    answers = {
        build: _assessed(checks, question, entries, table, obstacle if build == asked else None)
        for build, entries in builds.items()
    }
    listed = {
        build: {
            **build._asdict(),
            "current": _is_current(entries) if entries else build == asked,
            "status": answers[build].status,
            "faulty_cells": len(answers[build].faults),
            **envelope_of(entries, table.missed_controls),
        }
        for build, entries in builds.items()
    }
    now = answers[asked] if asked else Assessment("untested", obstacle or "")
    envelope = envelope_of(builds[asked], table.missed_controls) if asked else None
    return {
        "format": FORMAT,
        **(asked._asdict() if asked else dict.fromkeys(Build._fields)),
        "model": question.model,
        "target": question.target,
        "prompt": question.prompt,
        "current": listed[asked]["current"] if asked else False,
        "status": now.status,
        "summary": now.summary,
        "notes": list(_notes(question, now, envelope, table)),
        "not_tried": list(_not_tried(question, checks)) if checks else [],
        "criteria": asdict(question.criteria),
        "context": question.context,
        "checks": [_check(each, len(question.prompt_ids)) for each in now.outcomes],
        "faults": [_fault(each) for each in now.faults],
        "not_covered": [label(each) for each in now.not_covered],
        "envelope": envelope,
        "builds": list(listed.values()),
        "builds_needing_guard": [
            each for each in listed.values() if each["status"] != "fixed" or each["faulty_cells"]
        ],
        "ledger": table.fingerprint,
    }


def _builds(question: GateQuestion, table: Table) -> dict[Build, list[Entry]]:
    """The target's builds that ran this bundle, or an earlier bundle of this model."""
    asked = question.build
    own = (
        each
        for each in table.entries
        if each.row.target == question.target
        and (each.row.bundle_id == question.bundle_id or each.row.model == question.model)
    )
    builds = {
        asked if asked and build.key == asked.key else build: entries
        for build, entries in measured_by_build(own).items()
    }
    return builds | {asked: builds.get(asked, [])} if asked else builds


def _is_current(entries: Sequence[Entry]) -> bool:
    return entries[0].row.current_build and entries[0].row.current_bundle


def _assessed(
    checks: Sequence[Check],
    question: GateQuestion,
    entries: Sequence[Entry],
    table: Table,
    obstacle: str | None,
) -> Assessment:
    found = assess(checks, question.prompt_ids, entries)
    if obstacle:  # it does not hide a fault that the ledger already shows
        if found.status == "broken":
            return replace(found, summary=f"{found.summary} {obstacle}")
        return replace(found, status="untested", summary=obstacle)
    bundles = {each.row.bundle_id for each in entries}
    missed = next((row for row in table.missed_controls if row.bundle_id in bundles), None)
    if found.status == "fixed" and missed:
        summary = (
            f"The planted fault of {missed.target} came out {missed.verdict}, so no pass can be trusted."
        )
        return replace(found, status="untested", summary=summary)
    return found


def _check(outcome: Outcome, prompt_tokens: int) -> Document:
    check, row = outcome.check, outcome.entry.row if outcome.entry else None
    return {
        "cell": labels.run(check.settings, check.prompt_tokens(prompt_tokens)),
        "kind": check.kind,
        "settings": check.settings.model_dump(),
        "prompt_tokens": check.prompt_tokens(prompt_tokens),
        "met": outcome.shortfall is None,
        "verdict": outcome.verdict,
        "reason": outcome.shortfall or (row.reason if row else ""),
        "runs": row.run_ids.split() if row else [],
    }


def _fault(entry: Entry) -> Document:
    row = entry.row
    return {"cell": label(entry), "prompt": row.prompt, "reason": row.reason, "runs": row.run_ids.split()}


def _notes(
    question: GateQuestion, assessment: Assessment, envelope: Document | None, table: Table
) -> Iterator[str]:
    """What the answer rests on, and what a pass does not show."""
    if envelope and envelope["dismissed"]:
        yield f"It does not count these dismissed runs: {'; '.join(envelope['dismissed'])}."
    if question.target in table.notices:
        yield table.notices[question.target]
    if assessment.status != "fixed":
        return
    rows = [each.entry.row for each in assessment.outcomes if each.entry and each.check.kind != "envelope"]
    if drifted := [row for row in rows if row.verdict in ("drift", "flaky")]:
        yield (
            f"In {labels.counted(len(drifted), 'check')} the tokens drift from the oracle's, within the "
            f"rounding of {drifted[0].precision}. The long run is exact."
        )
    if any(row.tokens_per_s is None for row in rows):
        yield "Some runs reported no decode time, so their speed was not checked."
    elif any(row.ceiling_tokens_per_s is None for row in rows):
        yield "Speed was held only to the target's other runs. Set its `bandwidth_gb_s` for a ceiling."


def _not_tried(question: GateQuestion, checks: Sequence[Check]) -> Iterator[str]:
    """What lies outside the checks, even when all are met."""
    criteria, abilities, prompt = question.criteria, question.abilities, len(question.prompt_ids)
    required = [check for check in checks if check.kind != "envelope"]
    largest = max(criteria.capacities)

    def furthest(checks: Iterator[Check]) -> int:
        return max(check.prompt_tokens(prompt) + check.settings.tokens for check in checks)

    if abilities.dynamic:
        yield f"more than {largest} tokens, or any capacity: the cache is dynamic, so only positions count"
    else:
        sizes = " and ".join(map(str, criteria.capacities))
        yield f"any capacity but {sizes}, and more than {largest} tokens"
    for strategy in {"fixed", "growing"} - set(abilities.strategies):
        yield f"{strategy} caches, which the runner does not declare"
    if all(check.settings.compile_cache == "warm" for check in required):
        yield "a fresh compile, as the runner has no compile cache to evict"
    for capacity in criteria.capacities:
        spans = [
            (each.prompt_tokens(prompt), each.settings.tokens)
            for each in required
            if each.settings.capacity == capacity
        ]
        if gaps := ", ".join(_gaps(spans)):
            yield f"at {capacity}, decoding at positions {gaps}, which were only read as a prompt"
    if len(abilities.strategies) > 1:
        yield f"in a fixed cache, a second turn or a reply of over {criteria.tokens} tokens"
    sampled = furthest(check for check in required if check.settings.temperature)
    yield f"sampling past {sampled} tokens, or at another temperature than {criteria.temperature:g}"
    turned = furthest(check for check in required if check.settings.turns > 1)
    yield f"a second turn past {turned} tokens, or a third turn"
    yield "other prompts and prompt lengths, and enough repeats to show a rare fault"


def _gaps(spans: Sequence[tuple[int, int]]) -> Iterator[str]:
    """What lies between spans of positions, each given by its start and its length."""
    reached = min(start for start, _ in spans)
    for start, length in sorted(spans):
        if start > reached:
            yield f"{reached} to {start - 1}"
        reached = max(reached, start + length)
