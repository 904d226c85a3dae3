"""Asking for more runs from inside a command. They go through the ledger like any other."""

import sys
from collections.abc import Sequence

from kvcliff._util.files import listing
from kvcliff.config.load import load_config
from kvcliff.config.models import Model
from kvcliff.config.schema import Prompt
from kvcliff.core.errors import KvcliffError, NotNow, NotSetUp
from kvcliff.core.project import Project
from kvcliff.core.records import Cell, Record
from kvcliff.core.rows import Entry, Table
from kvcliff.models.oracle.store import OracleStore
from kvcliff.models.resolve import ResolvedModel
from kvcliff.pipeline.attempt import attempt
from kvcliff.pipeline.cases import score
from kvcliff.pipeline.freshness import Summary
from kvcliff.pipeline.ledger import Ledger, run_keys_in
from kvcliff.pipeline.plan import Run, pending_runs, runs_of, task_for
from kvcliff.pipeline.planner import Planner
from kvcliff.pipeline.probing import TargetState
from kvcliff.pipeline.publish import publish, table_of
from kvcliff.pipeline.snapshot import Snapshot
from kvcliff.pipeline.tabulate import tabulate
from kvcliff.report.escape import for_terminal


class Lab:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.config = load_config(project)
        self._planner = Planner(project, self.config)
        self._records: dict[str, Record] = {}
        self._files_read: set[str] = set()
        self._ledger_records()  # a damaged ledger stops us before any device time

    def add_model(self, name: str, model: Model) -> None:
        if self._planner.model_specs.get(name) != model:
            self._planner.forget(name)
            self._planner.model_specs[name] = model

    def add_prompt(self, name: str, prompt: Prompt) -> None:
        if self._planner.prompt_specs.get(name) != prompt:
            self._planner.forget(name)
            self._planner.prompt_specs[name] = prompt

    def target(self, name: str) -> TargetState:
        return self._planner.target(name)

    def model(self, name: str) -> ResolvedModel:
        return self._planner.model(name)

    def prompt_ids(self, cell: Cell) -> tuple[int, ...]:
        return self._planner.prompt_ids(cell)

    def missing_runs(self, cells: Sequence[Cell]) -> int:
        return len(self._pending(self._planner.snapshot(cells)))

    def recorded(self, cells: Sequence[Cell]) -> list[Entry | None]:
        """From the ledger as it is, with no device time and no oracle."""
        return [entry if entry.case else None for entry in self._entries(self._planner.snapshot(cells))]

    def measure(self, cells: Sequence[Cell], *, again: bool = False) -> list[Entry]:
        """Runs what is missing or, with `again`, adds one attempt to each cell."""
        snapshot = self._planner.snapshot(cells)
        for each in snapshot.cells:
            if each.key is None:
                status = self.target(each.cell.target).status
                raise {"not-now": NotNow, "not-set-up": NotSetUp}.get(status, KvcliffError)(each.note)
        runs = [run for run in runs_of(snapshot) if run.repeat == 0] if again else self._pending(snapshot)
        try:
            for run in runs:
                self._run(snapshot, run, again)
        finally:  # what ran before a phone locked gets its verdict too
            if not isinstance(sys.exception(), KeyboardInterrupt):
                self._score(snapshot)
        return self._entries(snapshot)

    def table(self) -> Table:
        return table_of(self.project, self._planner.whole_study(), self._ledger_records())

    def publish(self) -> Summary:
        return publish(self.project, self._planner.whole_study())

    def _run(self, snapshot: Snapshot, run: Run, again: bool) -> None:
        outcome = attempt(self.project, task_for(self._planner, snapshot, run, again=again))
        if outcome.state:
            self._planner.states[run.cell.target] = outcome.state
        if outcome.kind != "recorded":
            raise NotNow(f"Target {run.cell.target}: {outcome.message} Run again; finished runs are kept.")
        print(for_terminal(f"{run.cell.label}: {outcome.message}"), file=sys.stderr, flush=True)

    def _score(self, snapshot: Snapshot) -> None:
        for name in dict.fromkeys(each.cell.model for each in snapshot.cells):
            if oracle := self.model(name).oracle:
                score(self.project, oracle, snapshot, self._ledger_records(), here=True)

    def _pending(self, snapshot: Snapshot) -> list[Run]:
        return pending_runs(snapshot, run_keys_in(listing(self.project.ledger)))

    def _entries(self, snapshot: Snapshot) -> list[Entry]:
        table = tabulate(snapshot, self._ledger_records(), OracleStore(self.project.oracle), [])
        return table.entries[: len(snapshot.cells)]

    def _ledger_records(self) -> list[Record]:
        ledger = Ledger(self.project.ledger)
        unread = listing(ledger.folder).keys() - self._files_read
        self._records |= {record.run_id: record for record in ledger.records(unread)}
        self._files_read |= unread
        return ledger.with_dismissals(self._records.values(), self._files_read)
