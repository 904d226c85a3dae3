"""A draft for the runtime's makers: the closest good and bad measured runs, and how to repeat them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kvcliff.judge.case import PASSING, Case, Judgement
from kvcliff.ledger import Ledger
from kvcliff.project import Project
from kvcliff.reports.escape import for_markdown
from kvcliff.reports.sections import cache_words, speed_words, words
from kvcliff.rows import Row, Table

_FAULTS = ("corrupt", "flaky", "crashed", "hung", "suspect", "truncated")  # the most telling first
_MOST_PAIRS = 10
_IDS_SHOWN = 32


class _Run(NamedTuple):
    row: Row
    case: Case
    judgement: Judgement


def _good_beside(bad: _Run, runs: Sequence[_Run]) -> _Run | None:
    """The largest passing capacity below, among the runs that differ from the bad one in least else."""

    def distance(run: _Run) -> tuple[int, int]:
        settings = vars(run.case.settings)
        apart = sum(
            value != settings[name] for name, value in vars(bad.case.settings).items() if name != "capacity"
        )
        return apart + (run.case.prompt_ids != bad.case.prompt_ids), -run.case.settings.capacity

    candidates = [
        run
        for run in runs
        if run.row.verdict in PASSING
        and run.row.bound_capacity
        and (run.case.identity, run.row.bundle_id) == (bad.case.identity, bad.row.bundle_id)
        and run.case.settings.capacity <= bad.case.settings.capacity
    ]
    return min(candidates, key=distance, default=None)


def _pairs(table: Table) -> Iterator[tuple[_Run | None, _Run]]:
    def rank(run: _Run) -> tuple[object, ...]:
        row = run.row
        return (
            not row.current_build,
            _FAULTS.index(str(row.verdict)),
            row.capacity,
            row.temperature,
            row.tokens,
        )

    groups = defaultdict(list)
    for entry in table.entries:
        if entry.case and entry.judgement and entry.row.evidence == "measured":
            groups[entry.row.model, entry.row.target].append(_Run(entry.row, entry.case, entry.judgement))
    for runs in groups.values():
        if bad := min((run for run in runs if run.row.verdict in _FAULTS), key=rank, default=None):
            yield _good_beside(bad, runs), bad


def _ids(token_ids: Sequence[int]) -> str:
    return " ".join(map(str, token_ids[:_IDS_SHOWN])) + (" …" if token_ids[_IDS_SHOWN:] else "")


def _facts(run: _Run, project: Project) -> dict[str, object]:
    row, record = run.row, run.judgement.record
    return {
        "Capacity asked": row.capacity,
        "Capacity bound": row.bound_capacity or "unknown",
        "Cache": cache_words(row),
        "Verdict": row.verdict,
        "Reason": row.reason,
        "Tokens/s": speed_words(row),
        "Prompt ids": _ids(record.prompt_ids),
        "Oracle's ids": _ids(run.case.reference.token_ids[: row.tokens]) if run.case.reference else "",
        "Output ids": _ids(record.token_ids),
        "Record": project.shown(Ledger(project.ledger).path(record)),
        "Log SHA-256": record.log_sha256,
    }


def _code(value: object) -> str:
    """JSON is YAML too. On one line and without markup, it cannot end its code block."""
    return json.dumps(value).replace("<", "\\u003c").replace("`", "\\u0060")


def _section(good: _Run | None, bad: _Run, project: Project) -> list[str]:
    row, record = bad.row, bad.judgement.record
    title = f"{row.model} on {row.target} is {row.verdict} at KV capacity {row.capacity}"
    setup = {
        "Device": row.device_model or "not given",
        "OS build": row.os_build,
        "Compiler": row.compiler,
        "Runtime": row.runtime,
        "Bundle id": row.bundle_id,
        "Bundle SHA-256 (of its manifest in results/pins)": record.bundle_sha256,
        "Bandwidth ceiling, tokens/s": row.ceiling_tokens_per_s,
    }
    lines = [f"## {for_markdown(title)}", ""]
    lines += [f"- {name}: {for_markdown(str(value))}" for name, value in setup.items() if value]
    if not row.current_build:
        lines += ["", "This is not the build that the target has now."]
    if not good:
        lines += [
            "",
            "No run at this capacity or below passed on the same build, so there is no good run to show.",
        ]
    runs = {"Good": good, "Bad": bad} if good else {"Bad": bad}
    columns = [_facts(run, project) for run in runs.values()]
    lines += ["", f"| | {' | '.join(runs)} |", "|---" * (len(runs) + 1) + "|"]
    lines += [
        f"| {name} | {' | '.join(for_markdown(words(each[name])) for each in columns)} |"
        for name in columns[0]
    ]
    lines += ["", "To repeat it, make this the matrix of config.yaml:", "", "```yaml", "matrix:"]
    for run in runs.values():
        names = {"model": run.row.model, "target": run.row.target, "prompt": run.row.prompt}
        lines.append(f"  - {_code(names | run.case.settings.model_dump(exclude_defaults=True))}")
    return [*lines, "```", ""]


def render(table: Table, project: Project, probes: Sequence[str]) -> str:
    pairs = list(_pairs(table))
    lines = ["# Bug report (draft)", ""]
    if pairs:
        lines += [
            "Every run below was measured by kvcliff, and judged against the same model's fp32 tokens.",
            "",
        ]
    else:
        lines += ["No measured run shows a fault. Planted, imported and reported rows do not count here.", ""]
    for good, bad in pairs[:_MOST_PAIRS]:
        lines += _section(good, bad, project)
    if pairs[_MOST_PAIRS:]:
        lines += [f"{len(pairs) - _MOST_PAIRS} more models or targets fail: see results/verdicts.csv.", ""]
    if probes:
        lines += [f"Probe models are in {', '.join(map(for_markdown, probes))}.", ""]
    lines += [
        "## Commands",
        "",
        "```sh",
        "kvcliff verify FILE.zip   # check every hash and judge the records again; needs no model",
        "kvcliff init study        # then copy config.yaml and results/pins/ into study/",
        "cd study && kvcliff run   # run the matrix on your own device",
        "```",
        "",
        "Paths, hosts and device names are redacted in config.yaml, so add yours. Outputs and logs are in",
        "results/report.html, and library versions are in environment.json.",
    ]
    return "\n".join(lines) + "\n"
