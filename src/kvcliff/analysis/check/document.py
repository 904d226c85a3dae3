"""A check's answer as JSON and as text, derived from rows of the table each time that it is shown."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kvcliff.analysis.check import spans
from kvcliff.analysis.check.evidence import Evidence, Outcome, Trial, is_check, outcome_of, trial_of
from kvcliff.analysis.check.question import Question
from kvcliff.analysis.check.search import Band, account
from kvcliff.core.rows import Entry
from kvcliff.judge.closed_form import LONGEST_SUM, MEANINGS, SHORTEST_PROMPT

Json = dict[str, Any]

_PHASES = {"prefill": "in prefill", "decode": "in decoding", "both": "in prefill and in decoding"}
_MEANINGS = MEANINGS | {
    "mismatch": "the output leaves the oracle's",
    "crash": "the runner crashes",
    "hang": "the runner hangs",
    "gpu": "the GPU reports failed work",
}


def evidence_by_capacity(entries: Sequence[Entry]) -> dict[int, dict[Trial, Outcome]]:
    """The trials among rows of one bundle, build and set of options."""
    evidence: dict[int, dict[Trial, Outcome]] = defaultdict(dict)
    for entry in filter(is_check, entries):
        assert entry.case
        if trial := trial_of(entry.case):
            evidence[entry.case.settings.capacity][trial] = outcome_of(entry)
    return evidence


def documents(entries: Sequence[Entry]) -> list[Json]:
    """The answer of every check in a table: one for each bundle, target, build and set of options."""
    groups: dict[object, list[Entry]] = defaultdict(list)
    for entry in filter(is_check, entries):
        groups[entry.row.build_key].append(entry)
    answers = []
    for group in groups.values():
        row, case = group[0].row, group[0].case
        assert case
        evidence = evidence_by_capacity(group)
        subject = {
            "target": row.target,
            "model": row.model,
            "bundle_id": row.bundle_id,
            "build": row.build_name,
            "current": row.current_build,
            "evidence": row.evidence,
            "options": dict(row.option_set),
        }
        asked = {Question.about(case.model_facts, size): evidence[size] for size in sorted(evidence)}
        answers.append(document(subject, asked))
    return answers


def document(subject: Json, asked: Mapping[Question, Evidence], obstacle: str = "") -> Json:
    """The JSON of one check. `obstacle` says why runs that are missing could not be made."""
    findings, covered = [], []
    for question, evidence in asked.items():
        bands = account(question, evidence).bands
        findings += [_finding(band, question, evidence) for band in bands]
        covered.append(_covered(question, evidence, bands, obstacle))
    findings.sort(key=lambda finding: (finding["position"], finding["capacity"]))
    is_whole = bool(covered) and not any(each["untested"] for each in covered)
    status = "faulty" if findings else "sound" if is_whole else "untested"
    runs = sum(len(outcome.run_ids) for evidence in asked.values() for outcome in evidence.values())
    return {
        "status": status,
        "summary": _summary(status, findings, covered, obstacle),
        **subject,
        "findings": findings,
        "covered": covered,
        "recorded_runs": runs,
        "device_runs": 0,
        "notes": list(dict.fromkeys(note for question in asked for note in _limits(question))),
    }


def _limits(question: Question) -> Iterator[str]:
    """What even a whole sweep leaves open."""
    seen = spans.joined(span for trial in question.openings for span in question.seen_in(trial))
    if question.has_switches and (len(seen) > 1 or seen[0][0] > 1):
        yield (
            f"The model's last layer sees {question.sight} positions, so each prompt tests only that many "
            "of its last ones."
        )
    if question.has_switches and question.capacity > LONGEST_SUM:
        yield f"From about {LONGEST_SUM} positions on, a sum may fall short unnoticed, as one in fp16 does."


def _finding(band: Band, question: Question, evidence: Evidence) -> Json:
    outcome = evidence.get(band.trial) or next(
        evidence[trial] for trial in question.openings if trial.prompt == band.trial.prompt
    )
    summary = f"{_where(band, question)}, {_PHASES[band.phase]}, {_MEANINGS[band.kind]}"
    if band.trial.tested and band.trial.prompt > (
        SHORTEST_PROMPT if band.phase == "decode" else band.first + 2
    ):
        summary += f" (seen with a prompt of {band.trial.prompt} tokens)"
    return {
        "kind": band.kind,
        "phase": band.phase,
        "position": band.first,
        "last_position": band.last,
        "capacity": question.capacity,
        "summary": f"{summary}: {outcome.remark.partition(': ')[2] or outcome.remark}"
        if outcome.failure
        else summary,
        "exact": band.exact,
        "prompt_tokens": band.trial.prompt,
        "run_ids": list(outcome.run_ids),
    }


def _where(band: Band, question: Question) -> str:
    if not band.is_placed:
        return f"somewhere from position {band.first} to {band.last}"
    first = f"position {band.first}{'' if band.exact else ' or earlier'}"
    if band.last >= question.openings[-1].prompt - 1:
        return f"from {first}"
    return f"at {first}" if band.last == band.first else f"from {first} to {band.last}"


def _covered(question: Question, evidence: Evidence, bands: Sequence[Band], obstacle: str) -> Json:
    ran = {trial: outcome for trial, outcome in evidence.items() if outcome.read}
    # The first position has no test of its own: each later one reads it.
    prefill = [(0 if first == 1 else first, last) for trial in ran for first, last in question.seen_in(trial)]
    decode = [(trial.prompt, trial.prompt + outcome.read - 2) for trial, outcome in ran.items()]
    wrong = {
        phase: spans.joined((band.first, band.last) for band in bands if band.phase in (phase, "both"))
        for phase in ("prefill", "decode")
    }
    untested = list(dict.fromkeys(_shortfalls(question, evidence, obstacle)))
    return {
        "capacity": question.capacity,
        "status": "faulty" if bands else "untested" if untested else "sound",
        "prefill": list(map(list, spans.joined(prefill))),
        "decode": list(map(list, spans.joined(decode))),
        "prompt_lengths": sorted({trial.prompt for trial in ran}),
        "wrong": {phase: list(map(list, each)) for phase, each in wrong.items()},
        "untested": untested,
        "missing_runs": sum(trial not in evidence for trial in question.openings),
    }


def _shortfalls(question: Question, evidence: Evidence, obstacle: str) -> Iterator[str]:
    for trial in question.openings:
        outcome = evidence.get(trial)
        if outcome is None:
            yield obstacle or "some of its runs have not been made"
        elif outcome.read < trial.tokens and not outcome.failure:
            yield f"with a prompt of {trial.prompt} tokens, {outcome.remark}"


def _summary(status: str, findings: Sequence[Json], covered: Sequence[Json], obstacle: str) -> str:
    if findings:
        more = f" There are {len(findings)} findings in all." if len(findings) > 1 else ""
        return f"At capacity {findings[0]['capacity']}, {findings[0]['summary'].rstrip('.')}.{more}"
    if status == "sound":
        sizes = " and ".join(str(each["capacity"]) for each in covered)
        return f"Every position that was swept is right, at capacity {sizes}."
    short = next((each for each in covered if each["untested"]), None)
    return (
        f"Capacity {short['capacity']} was not swept: {short['untested'][0].rstrip('.')}."
        if short
        else obstacle
    )


def lines_of(answer: Json) -> Iterator[str]:
    """The answer as the command prints it."""
    planted = " (planted, not measured)" if answer.get("evidence") == "planted" else ""
    yield f"{answer['target']}{planted}: {answer['status']}. {answer['summary']}"
    for each in answer["covered"]:
        yield f"Capacity {each['capacity']}: {each['status']}"
        yield from (
            f"  {found['summary']}" for found in answer["findings"] if found["capacity"] == each["capacity"]
        )
        yield from (f"  not tested: {reason}" for reason in each["untested"])
        yield from (
            f"  swept {_PHASES[phase]}: {spans.in_words(each[phase])}" for phase in ("prefill", "decode")
        )
        yield f"  prompt lengths: {', '.join(map(str, each['prompt_lengths'])) or 'none'}"
    yield from answer["notes"]
    yield from (
        f"Next: capacity {run['capacity']}, prompt of {run['prompt_tokens']}, {run['tokens']} tokens"
        for run in answer.get("next", ())
    )
    yield f"Test model {answer['model']}; {answer['device_runs']} new device runs."
