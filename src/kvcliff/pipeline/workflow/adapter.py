"""The Snakefile's view of a study, and the only code that touches Snakemake's internals.

Planning happens here, while the Snakefile is parsed, unless a command has prepared the jobs itself.
"""

import atexit
import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from kvcliff._util.files import write_atomic
from kvcliff.config.load import load_config
from kvcliff.core.errors import KvcliffError, is_disk_full, reported_plainly
from kvcliff.core.project import Project
from kvcliff.pipeline.cores import machine_cores
from kvcliff.pipeline.freshness import Summary, fingerprint, summary_if_fresh
from kvcliff.pipeline.ledger import Ledger
from kvcliff.pipeline.plan import pending
from kvcliff.pipeline.planner import Planner, unavailable
from kvcliff.pipeline.scaffold import project_for
from kvcliff.pipeline.workflow.batch import PREPARED_BATCH, Batch, Job, remove_old_batches
from kvcliff.pipeline.workflow.full_disk import FullDiskNote
from kvcliff.pipeline.workflow.lifeline import hold_lifeline
from kvcliff.pipeline.workflow.schedule import BUSY_CORES, TABLES, jobs_for
from kvcliff.report.escape import for_terminal

Wildcards = Any


class Pipeline:
    """What the rules ask about their jobs, and what the Snakefile's hooks call."""

    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self._workflow = workflow
        self.step = shlex.join([sys.executable, "-P", "-m", "kvcliff.pipeline.workflow.step"])
        self._prepared = os.environ.get(PREPARED_BATCH)
        self.batch = Batch(Project(), self._prepared) if self._prepared else Batch(Project())
        self.goal: list[str] = []
        self._resource_names: dict[str, set[str]] = {}
        self._ran = self._failed = False
        self._until_exit = contextlib.ExitStack()
        self._full_disk = FullDiskNote(self.batch.folder)
        self._job = cache(lambda batch, job_id: Batch(self.batch.project, batch).job(job_id))
        # A cluster's jobs parse the Snakefile too. They read their job's file and probe nothing.
        if workflow.is_main_process:
            atexit.register(self._finish)
            self._full_disk.replace_snakemakes_tracebacks()
            with reported_plainly():
                if self._prepared:
                    self._adopt(self.batch.jobs())
                else:
                    self._plan(_project(workflow, config))
                self._full_disk.reserve()
                hold_lifeline(self.batch, self._until_exit)
            workflow.global_resources.setdefault(BUSY_CORES, machine_cores())
            workflow.resource_scopes[BUSY_CORES] = "local"  # so it holds back no job of a cluster
            for name in self._resource_names.get("cell", ()):
                if name.startswith("device_"):
                    workflow.global_resources[name] = 1

    def _plan(self, project: Project) -> None:
        planner = Planner(project, load_config(project))
        snapshot, runs, ledger_files = pending(planner)
        for name, state in planner.states.items():
            if state.status != "ready":
                print(for_terminal(f"Skipped: {unavailable(name, state)}"), file=sys.stderr)
        print(f"kvcliff: {len(runs)} device runs to do.", file=sys.stderr)
        remove_old_batches(project)
        write_atomic(self.batch.snapshot, snapshot.serialised(), durable=False)
        if not runs and (summary := summary_if_fresh(project, fingerprint(project, snapshot, ledger_files))):
            write_atomic(self.batch.summary, summary.model_dump_json(), durable=False)
            self.batch.add(Job("tables", "all", "Write the tables"))  # in case they are asked for by name
            return
        cores = self._workflow.resource_settings.cores
        jobs = jobs_for(planner, snapshot, runs, Ledger(project.ledger).records(ledger_files), cores)
        for job in jobs:
            self.batch.add(job)
        self._adopt(jobs)

    def _adopt(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self._resource_names.setdefault(job.stage, set()).update(job.resources)
        awaited = {earlier for job in jobs for earlier in job.after}
        self.goal = [self.batch.receipt(job.id) for job in jobs if job.id not in awaited]

    @property
    def tables(self) -> str:
        return self.batch.receipt(TABLES)

    def _of(self, stage: str, read: Callable[[Job], Any]) -> Callable[[Wildcards], Any]:
        return lambda wildcards: read(self._job(wildcards.batch, f"{stage}/{wildcards.name}"))

    def after(self, stage: str) -> Callable[[Wildcards], list[str]]:
        """A rule's input: the receipts of the jobs that must come first."""
        earlier = self._of(stage, lambda job: job.after)
        return lambda wildcards: [
            Batch(self.batch.project, wildcards.batch).receipt(id) for id in earlier(wildcards)
        ]

    def message(self, stage: str) -> Callable[[Wildcards], str]:
        """A rule's message: what its job does."""
        # Snakemake would read braces in a user's name as wildcards.
        return self._of(stage, lambda job: job.message.replace("{", "(").replace("}", ")"))

    def threads(self, stage: str) -> Callable[[Wildcards], int]:
        """A rule's threads."""
        return self._of(stage, lambda job: job.threads)

    def resources(self, stage: str) -> dict[str, Callable[[Wildcards], int | str | None]]:
        """A rule's resources: each that some job of the stage has."""

        def value(name: str) -> Callable[[Wildcards], int | str | None]:
            unused = 0 if name == BUSY_CORES or name.startswith("device_") else None
            return self._of(stage, lambda job: job.resources.get(name, unused))

        return {name: value(name) for name in sorted(self._resource_names.get(stage, ()))}

    def started(self) -> None:
        """Snakemake's `onstart`."""
        # Snakemake's submission rate limit leaves a timer behind each job, and each timer starts another
        # scheduling round every second, so a run's cost grows with its square. Only a cluster needs it.
        if self._workflow.local_exec:
            self._workflow.scheduler.job_rate_limiter = None

    def succeeded(self) -> None:
        """Snakemake's `onsuccess`."""
        self._ran = True

    def failed(self) -> None:
        """Snakemake's `onerror`: the tables are written whatever else failed."""
        self._ran = self._failed = True
        if not self.batch.summary.exists():
            from kvcliff.pipeline.workflow.stages import write_tables

            try:
                write_tables(self.batch)
            except (KvcliffError, OSError) as error:
                if isinstance(error, OSError) and is_disk_full(error):
                    self._full_disk.write(error)
                else:
                    print(f"kvcliff: could not write the tables. {error}", file=sys.stderr)

    def _finish(self) -> None:
        """At exit, so that the table comes after Snakemake's own last lines."""
        self._until_exit.close()
        if self._prepared:  # the command that prepared it reads what became of it
            return
        failures, summary = self.batch.failures(), Summary(text="", problems=[])
        if self._ran:
            if self.batch.summary.exists():
                summary = Summary.model_validate_json(self.batch.summary.read_bytes())
            print(f"\n{summary.text}", flush=True)
            for problem in (*failures, *summary.problems):
                print(f"kvcliff: {for_terminal(problem)}", file=sys.stderr)
        if full_disk := self._full_disk.message(failed=self._failed):
            print(f"kvcliff: {for_terminal(full_disk)}", file=sys.stderr)
        logs_may_help = failures or (self._failed and not summary.problems and not full_disk)
        if not logs_may_help:
            self.batch.remove()


def _project(workflow: Any, config: Mapping[str, Any]) -> Project:
    """config.yaml, unless `--configfile` names another, or a module's `config:` holds or names the study."""
    if workflow.overwrite_configfiles and workflow.modifier.is_main_snakefile():
        return Project(config_name=str(Path(workflow.overwrite_configfiles[-1]).absolute()))
    return project_for(Path.cwd(), config if "matrix" in config else config.get("study"))
