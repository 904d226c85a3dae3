"""What makes a run exit non-zero. A corrupt cell is not among them: that is a finding."""

from kvcliff.planning.planner import unavailable
from kvcliff.planning.snapshot import Snapshot
from kvcliff.rows import Table


def problems_of(snapshot: Snapshot, table: Table) -> list[str]:
    planned = list(zip(snapshot.cells, table.rows, strict=False))
    problems: list[str] = []
    for name, target in snapshot.targets.items():
        own = [(each, row) for each, row in planned if each.cell.target == name]
        state = target.state
        if state and state.status != "ready" and (target.required or (own and state.status != "not-set-up")):
            problems.append(unavailable(name, state) + (" It is `required`." if target.required else ""))
        if notes := [each.note for each, _ in own if each.key and each.note]:
            runnable = [(each, row) for each, row in own if each.key]
            done = sum(row.verdict != "not-run" and not each.note for each, row in runnable)
            problems.append(f"{notes[0]} Run again; {done} of {len(runnable)} cells are done.")
        missed = [(each, row) for each, row in own if row.verdict not in ("corrupt", "not-run")]
        if target.facts.control and missed:
            each, row = missed[0]
            problems.append(
                f"The control ({each.cell.label}) came out {row.verdict}, but a planted fault must be "
                "corrupt. Do not trust this run's passes: check the fault, the model's `precision` and the "
                "`judge` section."
            )
    return problems
