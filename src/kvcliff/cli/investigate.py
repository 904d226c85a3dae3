import json
import sys
from enum import StrEnum
from typing import Annotated

import typer

from kvcliff.analysis.investigate.asking import Options, ask, ready_target
from kvcliff.analysis.investigate.document import Document, document_of, plan_of, store, terminal_text
from kvcliff.analysis.investigate.driver import Investigation
from kvcliff.analysis.investigate.evidence import Experiment
from kvcliff.analysis.investigate.search import forecast
from kvcliff.config import limits
from kvcliff.core.errors import KvcliffError, NotNow
from kvcliff.core.project import Project
from kvcliff.pipeline.lab import Lab
from kvcliff.report.escape import for_terminal


class AxisName(StrEnum):
    capacity = "capacity"
    fill = "fill"


class Failure(StrEnum):
    crashed = "crashed"
    hung = "hung"
    suspect = "suspect"
    truncated = "truncated"


def _size(text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(min=1, max=limits.CAPACITY, help=text)
    return option


def command(
    model: Annotated[str | None, typer.Option(help="By default, the one that fails in the ledger.")] = None,
    target: Annotated[str | None, typer.Option(help="By default, the one that it fails on.")] = None,
    prompt: Annotated[str | None, typer.Option(help="By default, the one that it fails with.")] = None,
    good: Annotated[int | None, _size("A size that passes.")] = None,
    bad: Annotated[int | None, _size("A larger size that fails.")] = None,
    axis: Annotated[
        AxisName | None, typer.Option(help="Vary the cache's size, or the prompt's length.")
    ] = None,
    capacity: Annotated[int | None, _size("The cache's size on the fill axis.")] = None,
    tokens: Annotated[int | None, _size("How many tokens each run reads.")] = None,
    state: Annotated[
        str | None,
        typer.Option(help="LAYERSxKV_HEADSxHEAD_SIZE, where no config.json gives the state's shape."),
    ] = None,
    count_as_bad: Annotated[
        list[Failure] | None,
        typer.Option(help="Take this verdict for the fault under study; may be repeated."),
    ] = None,
    extra_runs: Annotated[
        int, typer.Option(min=0, max=1000, help="Spend more runs on looking for surprises.")
    ] = 0,
    retry: Annotated[
        bool, typer.Option("--retry", help="Try refused, crashed and hung cells again. A crash still counts.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", "-n", help="Show the next experiments and their cost.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Find the exact edge of a fault, and separate its possible causes."""
    project = Project()
    lab = Lab(project)
    options = Options(
        model=model,
        target=target,
        prompt=prompt,
        axis=axis.value if axis else None,
        good=good,
        bad=bad,
        capacity=capacity,
        tokens=tokens,
        state=state,
        extra_runs=extra_runs,
    )
    if target:
        ready_target(lab, target)
    table = lab.table()
    subject, question = ask(lab, table, options)
    investigation = Investigation(lab, table, subject, question, count_as_bad or (), retry)
    if dry_run:
        investigation.read_ledger()
        plan = plan_of(investigation, forecast(question, investigation.evidence))
        _show(document_of(investigation) | plan, as_json)
        return
    try:
        investigation.run(_announce)
        document = document_of(investigation)
        written = project.shown(store(project, document))
    except NotNow:
        _show(document_of(investigation), as_json)
        raise
    finally:
        lab.publish()
    _show(document, as_json)
    print(f"{investigation.new_runs} new device runs. Written to {written}", file=sys.stderr)
    if document["first_bad"] is None and not investigation.diagnosis.named("supported"):
        raise KvcliffError(for_terminal(" ".join(document["notes"]))) if as_json else typer.Exit(1)


def _announce(experiment: Experiment) -> None:
    print(f"[{experiment.purpose}]", file=sys.stderr, flush=True)


def _show(document: Document, as_json: bool) -> None:
    print(json.dumps(document, indent=1) if as_json else terminal_text(document))
