"""The jobs that bring results/ up to date: what the ledger and the oracle lack, and the tables."""

import os
from collections.abc import Mapping, Sequence

from kvcliff.hashing import key_of
from kvcliff.oracle.jobs import REFERENCE_TOKENS, Ids, Oracle, reference_length
from kvcliff.oracle.store import OracleStore, reference_name
from kvcliff.planning.plan import Run, reasons, task_for
from kvcliff.planning.planner import Planner
from kvcliff.planning.snapshot import Snapshot
from kvcliff.records import Record
from kvcliff.reports.escape import for_terminal
from kvcliff.tables.cases import cases_of
from kvcliff.tables.oracle_answers import wanted_from
from kvcliff.workflow.batch import Job

TABLES = "tables/all"
_LOCAL_RUNNERS = ("coreai-cpu", "torch", "llama-cpp")


def jobs_for(
    planner: Planner, snapshot: Snapshot, runs: Sequence[Run], records: Sequence[Record]
) -> list[Job]:
    store = OracleStore(planner.project.oracle)
    cells = _cell_jobs(planner, snapshot, runs, records)
    bundles = _bundle_jobs(planner, runs)
    oracles = {_oracle_name(model.oracle): model.oracle for model in planner.models.values() if model.oracle}
    cases = cases_of(snapshot, records, store)
    resources = _resources(planner.config.oracle_resources)
    references, scores = [], []
    for name, oracle in oracles.items():
        own = [run for run in runs if planner.model(run.cell.model).oracle == oracle]
        after = [f"cell/{run.key}" for run in own]
        task = {"oracle": oracle.model_dump(mode="json")}
        if prompts := _early_references(planner, oracle, own, store):
            message = f"Generate reference tokens with {oracle.source.label}"
            early = {**task, "references": list(prompts.items())}
            references.append(Job("oracle", name, message, early, resources=resources))
            after.append(references[-1].id)
        if own or wanted_from(oracle.source.id, oracle.libraries_key, cases, store):
            scores.append(
                Job("score", name, f"Score outputs with {oracle.source.label}", task, after, 1, resources)
            )
    _share_cores(planner, runs, cells, bundles, references, scores)
    work = [*bundles, *references, *cells, *scores]
    tables = Job("tables", "all", "Judge the ledger and write the tables", after=[job.id for job in work])
    for job in work:
        job.message = for_terminal(job.message)
    return [*work, tables]


def _oracle_name(oracle: Oracle) -> str:
    return key_of(oracle.model_dump(mode="json"))


def _resources(configured: Mapping[str, str]) -> dict[str, int | str]:
    return {name: int(value) if value.isdecimal() else value for name, value in configured.items()}


def device_resource(run: Run) -> str:
    return f"device_{run.identity.device}"


def _cell_jobs(
    planner: Planner, snapshot: Snapshot, runs: Sequence[Run], records: Sequence[Record]
) -> list[Job]:
    jobs = []
    for run, reason in zip(runs, reasons(planner, runs, records), strict=True):
        task = task_for(planner, snapshot, run)
        resources = {**_resources(planner.config.targets[run.cell.target].resources), device_resource(run): 1}
        message = f"Run {run.cell.label} ({reason})"
        after = [f"bundle/{task.model_facts.bundle_id}"]
        jobs.append(Job("cell", run.key, message, task.model_dump(mode="json"), after, 1, resources))
    return jobs


def _bundle_jobs(planner: Planner, runs: Sequence[Run]) -> list[Job]:
    recipes = {name: planner.model(name).recipe for name in dict.fromkeys(run.cell.model for run in runs)}
    return list(
        {
            recipe.id: Job("bundle", recipe.id, f"Pin the bundle of {name}", recipe.model_dump(mode="json"))
            for name, recipe in recipes.items()
        }.values()
    )


def _early_references(
    planner: Planner, oracle: Oracle, runs: Sequence[Run], store: OracleStore
) -> dict[Ids, int]:
    """Made beside the device runs where they may spare a scoring pass; else that pass makes them."""
    short = (run.cell for run in runs if run.cell.settings.tokens <= REFERENCE_TOKENS)
    contexts = {planner.prompt_ids(cell): planner.model(cell.model).facts.context for cell in short}
    return {
        prompt: reference_length(prompt, context)
        for prompt, context in contexts.items()
        if not store.has(oracle.source.id, reference_name(prompt), oracle.libraries_key)
    }


def _share_cores(
    planner: Planner,
    runs: Sequence[Run],
    cells: list[Job],
    bundles: list[Job],
    references: list[Job],
    scores: list[Job],
) -> None:
    """Threads beyond the free cores slow torch severalfold, and `--cores` may be above the machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(cores, int(allowed)) if allowed.isdecimal() else cores
    targets = planner.config.targets
    local = [
        (run, job)
        for run, job in zip(runs, cells, strict=True)
        if targets[run.cell.target].runner in _LOCAL_RUNNERS and not targets[run.cell.target].host
    ]
    devices = len({run.identity.device for run, _ in local})
    beside_each_other = max(1, devices + len(references) + len(scores) - 1, len(bundles) + len(references))
    for job in (*bundles, *references, *(job for _, job in local)):
        job.threads = max(1, cores // beside_each_other)
    for job in scores:
        job.threads = max(1, cores // len(scores))
