"""`kvcliff diff`"""

import json
from collections.abc import Iterator
from typing import Annotated

import typer

from kvcliff.analysis import diff
from kvcliff.core.project import Project
from kvcliff.pipeline.publish import stored_table
from kvcliff.report import labels
from kvcliff.report.escape import for_terminal
from kvcliff.report.terminal import grid

_MOST_ROWS = 40


def _lines(pair: diff.Comparison) -> Iterator[str]:
    old, new = pair.old, pair.new
    cells = list(pair.cells())
    changes = {change: [cell for cell in cells if cell.change == change] for change in diff.CHANGES}
    targets = old.target if old.target == new.target else f"{old.target} -> {new.target}"
    planted = " (planted, not measured)" if any(cell.row.evidence == "planted" for cell in cells) else ""
    counts = ", ".join(f"{len(found)} {change}" for change, found in changes.items())
    yield for_terminal(f"{targets}{planted}, {old.label([new])} -> {new.label([old])}: {counts}")
    yield from map(for_terminal, pair.notes)
    listed = [*changes["regressed"], *changes["fixed"], *changes["untested"]]
    yield from grid(
        [
            (cell.change, labels.cell(cell.row), "{old} -> {new}".format_map(cell.document()), cell.reason)
            for cell in listed[:_MOST_ROWS]
        ]
    )
    if listed[_MOST_ROWS:]:
        yield f"  ... and {len(listed) - _MOST_ROWS} more, which --json lists"


def command(
    old: Annotated[str | None, typer.Argument(help="An OS build, compiler, runtime or target.")] = None,
    new: Annotated[str | None, typer.Argument(help="Another one. By default the latest.")] = None,
    target: Annotated[str | None, typer.Option(help="Compare only this target's builds.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what changed between two builds, by default the last two. Exits 1 on a regression."""
    comparisons = diff.compare(stored_table(Project()), old, new, target)
    answer = diff.document(comparisons)
    lines = (
        [json.dumps(answer, indent=1)] if as_json else [line for each in comparisons for line in _lines(each)]
    )
    print("\n".join(lines))
    if answer["regressed"]:
        raise typer.Exit(1)
