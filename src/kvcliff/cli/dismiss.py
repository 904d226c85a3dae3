import json
from typing import Annotated

import typer

from kvcliff.core.project import Project
from kvcliff.pipeline.dismissal import dismiss
from kvcliff.report.escape import for_terminal


def command(
    run_id: Annotated[str, typer.Argument(help="As in the table's `run_ids`.")],
    why: Annotated[
        str, typer.Option(help="What spoilt it, such as a pulled cable. Every answer repeats it.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Stop counting a run that was spoilt. Its record and log stay in the ledger."""
    answer = dismiss(Project(), run_id, why)
    if as_json:
        print(json.dumps(answer, indent=1))
        return
    print(for_terminal(f"Dismissed run {run_id}: {answer['run']['why']}"))
    for row in answer["changed"]:
        print(for_terminal(f"  {row['cell']} on {row['target']}: {row['old']} -> {row['new']}"))
    print("If the cell now lacks an attempt, it runs again the next time that it is asked for.")
