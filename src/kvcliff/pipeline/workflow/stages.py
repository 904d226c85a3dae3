"""The work of each rule. Imports are local, as a cell's job must not pay for the tables' libraries."""

import sys
from collections.abc import Callable

from kvcliff._util.files import write_atomic
from kvcliff.models.bundles import Recipe, prepare
from kvcliff.pipeline.attempt import Filing, RunTask, attempt
from kvcliff.pipeline.ledger import Ledger
from kvcliff.pipeline.workflow.batch import Batch, Job
from kvcliff.report.escape import for_terminal


def pin_bundle(batch: Batch, job: Job) -> None:
    prepare(batch.project, Recipe.model_validate(job.task))


def generate_references(batch: Batch, job: Job) -> None:
    from kvcliff.models.oracle.jobs import Oracle, Wanted, compute

    references = {tuple(prompt): tokens for prompt, tokens in job.task["references"]}
    compute(batch.project, Oracle.model_validate(job.task["oracle"]), Wanted(references))


def run_cell(batch: Batch, job: Job) -> None:
    """A target that is away fails no job: the others go on, and the run fails after the tables."""
    task = RunTask.model_validate(job.task)
    outcome = attempt(batch.project, task)
    print(for_terminal(f"{task.cell.label}: {outcome.message}"), file=sys.stderr)
    if outcome.kind != "recorded":
        path = batch.folder / "obstacles" / f"{task.cell_key}.json"
        write_atomic(path, outcome.model_dump_json(), durable=False)


def score_outputs(batch: Batch, job: Job) -> None:
    from kvcliff.models.oracle.jobs import Oracle
    from kvcliff.pipeline.cases import score
    from kvcliff.pipeline.snapshot import read_snapshot

    oracle = Oracle.model_validate(job.task["oracle"])
    score(batch.project, oracle, read_snapshot(batch.snapshot), Ledger(batch.project.ledger).records())


def write_tables(batch: Batch, job: Job | None = None) -> None:
    from kvcliff.pipeline.publish import publish
    from kvcliff.pipeline.snapshot import read_snapshot

    snapshot = read_snapshot(batch.snapshot)
    obstacles = {
        path.stem: Filing.model_validate_json(path.read_bytes())
        for path in batch.folder.glob("obstacles/*.json")
    }
    targets, cells = dict(snapshot.targets), []
    for each in snapshot.cells:
        name = each.cell.target
        if obstacle := obstacles.get(each.key or ""):
            each = each.model_copy(update={"note": f"Target {name}: {obstacle.message}"})
            if obstacle.state:  # the build that was planned for is no longer the current one
                targets[name] = targets[name].model_copy(update={"state": obstacle.state})
        cells.append(each)
    summary = publish(batch.project, snapshot.model_copy(update={"targets": targets, "cells": cells}))
    write_atomic(batch.summary, summary.model_dump_json(), durable=False)


STAGES: dict[str, Callable[[Batch, Job], None]] = {
    "bundle": pin_bundle,
    "oracle": generate_references,
    "cell": run_cell,
    "score": score_outputs,
    "tables": write_tables,
}
