import json
from collections.abc import Iterable
from typing import Annotated, NoReturn

import typer

from kvcliff import limits
from kvcliff.errors import EXIT_NOT_NOW, EXIT_NOT_SET_UP, KvcliffError, NotNow
from kvcliff.files import safe_name, write_json
from kvcliff.gate.criteria import Criteria
from kvcliff.gate.document import Document, document_of
from kvcliff.gate.driver import Gate
from kvcliff.gate.render import terminal_text
from kvcliff.hashing import key_of
from kvcliff.investigate.trials import describe
from kvcliff.lab import Lab
from kvcliff.project import Project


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
    tokens: Annotated[int, typer.Option(min=2, help="The length of every other run.")] = 24,
    safe_capacity: Annotated[
        int | None, typer.Option(min=1, help="A size to test for the envelope; by default half the smallest.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", "-n", help="Run nothing; show what is missing.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say whether the guards may go, running what is missing. Exits 0 only for `fixed`."""
    if not 0 < temperature <= 100:
        raise KvcliffError(f"--temperature must be above 0 and at most 100, not {temperature}.")
    capacities = tuple(sorted(set(capacity)))
    criteria = Criteria(capacities, long_tokens, temperature, tokens, safe_capacity or capacities[0] // 2)
    project = Project()
    lab = Lab(project)
    model, target = model or _only("model", lab.config.models), target or _only("target", lab.config.targets)
    gate = Gate(lab, model, target, prompt, criteria)
    cells = gate.cells()
    if dry_run:
        missing = [
            {"cell": f"{describe(cell.settings)}, {cell.settings.tokens} tokens", "runs": runs}
            for cell in cells
            if (runs := lab.missing_runs([cell]))
        ]
        plan = {"next": missing, "expected_runs": lab.missing_runs(cells)}
        _finish(gate, document_of(gate, lab.table()) | plan, as_json)
    try:
        lab.measure(cells)
    except NotNow as error:
        gate.obstacle = str(error)
        lab.publish()
        _finish(gate, document_of(gate, lab.table()), as_json, EXIT_NOT_NOW)
    document = document_of(gate, lab.table())
    if gate.build:
        names = [safe_name(document[name]) for name in ("model", "target", "os_build")]
        write_json(project.results / "gate" / f"{'-'.join(names)}-{key_of(gate.build)[:8]}.json", document)
    lab.publish()
    _finish(gate, document, as_json)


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
