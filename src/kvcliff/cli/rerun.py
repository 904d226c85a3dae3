from typing import Annotated

import typer

from kvcliff.core.errors import KvcliffError
from kvcliff.core.project import Project
from kvcliff.core.records import Cell
from kvcliff.pipeline.lab import Lab
from kvcliff.report.escape import for_terminal

Names = Annotated[list[str] | None, typer.Option(help="Only these; may be repeated.")]
Numbers = Annotated[list[int] | None, typer.Option(help="Only these; may be repeated.")]


def command(
    model: Names = None,
    target: Names = None,
    prompt: Names = None,
    capacity: Numbers = None,
    strategy: Names = None,
    compile_cache: Names = None,
    verdict: Names = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Only list the cells.")] = False,
) -> None:
    """Add an attempt at the matching cells, beside those in the ledger."""
    lab = Lab(Project())
    filters = {
        "model": model,
        "target": target,
        "prompt": prompt,
        "capacity": capacity,
        "strategy": strategy,
        "compile_cache": compile_cache,
        "verdict": verdict,
    }
    matching = [
        (cell, row)
        for cell, row in zip(lab.config.cells(), lab.table().rows, strict=False)
        if all(getattr(row, name) in wanted for name, wanted in filters.items() if wanted)
    ]
    cells: list[Cell] = [cell for cell, row in matching if row.cell_key]
    if not cells:
        raise KvcliffError(
            matching[0][1].reason if matching else "No cell of the matrix matches. See results/verdicts.md."
        )
    if dry_run:
        print("\n".join(for_terminal(cell.label) for cell in cells))
        return
    try:
        lab.measure(cells, again=True)
    finally:
        summary = lab.publish()
        print(summary.text)
    if summary.problems:
        raise KvcliffError(for_terminal(" ".join(summary.problems)))
