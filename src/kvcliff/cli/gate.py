import json
from collections.abc import Iterable
from typing import Annotated, NoReturn

import typer

from kvcliff.analysis.gate.criteria import REPLY_TOKENS, Criteria
from kvcliff.analysis.gate.document import Document, document_of, terminal_text
from kvcliff.analysis.gate.driver import Gate
from kvcliff.analysis.gate.stored import keep_question
from kvcliff.config import limits
from kvcliff.core.errors import EXIT_NOT_NOW, EXIT_NOT_SET_UP, KvcliffError, NotNow
from kvcliff.core.project import Project
from kvcliff.pipeline.lab import Lab


def command(
    model: Annotated[str | None, typer.Option(help="May be left out if the config has only one.")] = None,
    target: Annotated[str | None, typer.Option(help="May be left out if the config has only one.")] = None,
    prompt: Annotated[str | None, typer.Option(help="By default, the built-in long prompt.")] = None,
    capacity: Annotated[
        list[int],
        typer.Option(min=2, max=limits.CAPACITY, help="A size that must be right; may be repeated."),
    ] = [2048, 4096],  # noqa: B006
    long_tokens: Annotated[int, typer.Option(min=1, help="The length of the long run.")] = 1024,
    temperature: Annotated[float, typer.Option(help="Of the sampled runs.")] = 0.7,
    tokens: Annotated[int, typer.Option(min=2, help="The length of the short runs.")] = 24,
    safe_capacity: Annotated[
        int | None, typer.Option(min=1, help="A size to test for the envelope; by default half the smallest.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", "-n", help="Run nothing; show what is missing.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    reply_tokens: Annotated[int, typer.Option(min=1, help="The length of the sampled reply.")] = REPLY_TOKENS,
) -> None:
    """Say whether the guards may go, running what is missing. Exits 0 only for `fixed`."""
    if not 0 < temperature <= 100:
        raise KvcliffError(f"--temperature must be above 0 and at most 100, not {temperature}.")
    capacities = tuple(sorted(set(capacity)))
    safe = safe_capacity or capacities[0] // 2
    criteria = Criteria(capacities, long_tokens, temperature, tokens, safe, reply_tokens)
    project = Project()
    lab = Lab(project)
    model, target = model or _only("model", lab.config.models), target or _only("target", lab.config.targets)
    gate = Gate(lab, model, target, prompt, criteria)
    cells = gate.cells()
    if dry_run:
        _finish(gate, document_of(gate, lab.table()) | gate.cost(cells), as_json)
    if cells:
        keep_question(project, gate.question)
    try:
        lab.measure(cells)
    except NotNow as error:
        gate.obstacle = str(error)
        _finish(gate, document_of(gate, lab.table()), as_json, EXIT_NOT_NOW)
    finally:
        lab.publish()
    _finish(gate, document_of(gate, lab.table()), as_json)


def _only(kind: str, names: Iterable[str]) -> str:
    defined = list(names)
    if len(defined) != 1:
        raise KvcliffError(
            f"Give --{kind}: one of {', '.join(defined) or 'those that you add to config.yaml'}."
        )
    return defined[0]


def _finish(gate: Gate, document: Document, as_json: bool, failure: int = 1) -> NoReturn:
    print(json.dumps(document, indent=1) if as_json else terminal_text(document))
    failure = {"not-now": EXIT_NOT_NOW, "not-set-up": EXIT_NOT_SET_UP}.get(gate.state.status, failure)
    raise typer.Exit(0 if document["status"] == "fixed" else failure)
