import json
from collections import Counter
from typing import Annotated

import typer

from kvcliff._util.files import listing
from kvcliff.config.load import load_config
from kvcliff.core.project import Project
from kvcliff.pipeline.ledger import Ledger, run_keys_in
from kvcliff.pipeline.plan import pending_runs, reasons, runs_of
from kvcliff.pipeline.planner import Planner
from kvcliff.report.escape import for_terminal


def command(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Say which cells would run, and why."""
    project = Project()
    planner = Planner(project, load_config(project))
    snapshot = planner.whole_study()
    files = listing(project.ledger)
    runs = pending_runs(snapshot, run_keys_in(files))
    explained = list(zip(runs, reasons(planner, runs, Ledger(project.ledger).records(files)), strict=True))
    done = sum(1 for _ in runs_of(snapshot)) - len(runs)
    skipped = Counter((each.cell.target, each.note) for each in snapshot.cells if each.key is None)
    if as_json:
        answer = {
            "runs": [
                {
                    **run.cell.model_dump(exclude={"settings", "repeats"}),
                    **run.cell.settings.model_dump(),
                    "repeat": run.repeat,
                    "reason": reason,
                }
                for run, reason in explained
            ],
            "recorded": done,
            "skipped": [
                {"target": name, "cells": count, "reason": why} for (name, why), count in skipped.items()
            ],
        }
        print(json.dumps(answer, indent=1))
        return
    for run, reason in explained:
        print(for_terminal(f"{run.cell.label}: {reason}"))
    for (_, why), count in skipped.items():
        print(for_terminal(f"Skipped, {count} cells: {why}"))
    print(f"{len(runs)} runs to do, {done} already in the ledger.")
