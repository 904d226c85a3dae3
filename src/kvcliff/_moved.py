"""Where the names of the first release live now, so that its import paths keep working.

It runs on a Mac's bare Python 3.9 too, and imports nothing until an old path is asked for.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

# Below `kvcliff.`, as a module or as `module:name`. A package takes its modules with it.
MOVED = {
    "apple": "runners.apple",
    "apple.app_project": "runners.apple.building",
    "apple.builds:Build": "runners.apple.builds:BuiltRunner",
    "apple.crash_reports:Report": "runners.apple.crash_reports:CrashReport",
    "apple.failures": "runners.apple.devicectl",
    "apple.runtime:Runtime": "runners.apple.runtime:RuntimeSource",
    "archive": "exchange.archive",
    "archive.probe_files": "exchange.archive.make",
    "config.probe": "config.synthetic",
    "config.probe:ProbeShape": "config.synthetic:SyntheticShape",
    "diff": "analysis.diff",
    "diff:Build": "analysis.diff:TargetBuild",
    "doctor": "pipeline.doctor",
    "doctor:Finding": "pipeline.doctor:Advice",
    "environments": "models.environments",
    "errors": "core.errors",
    "export": "models.export",
    "export.decoder:Attention": "models.export.attention:Attention",
    "export.decoder:Block": "models.export.decoder:DecoderLayer",
    "files": "_util.files",
    "folders": "_util.files",
    "gate": "analysis.gate",
    "gate.render": "analysis.gate.document",
    "gate.status:Outcome": "analysis.gate.status:CheckResult",
    "gate.status:Status": "analysis.gate.status:GateStatus",
    "hashing": "_util.hashing",
    "imports": "exchange.imports",
    "imports.console": "exchange.imports.reading",
    "imports.degenerate": "judge.degenerate",
    "imports.from_archive": "exchange.imports.formats",
    "imports.intake:Status": "exchange.imports.intake:ImportStatus",
    "imports.table.numbers": "exchange.imports.table.values",
    "imports.table.words": "exchange.secondhand.words",
    "investigate": "analysis.investigate",
    "investigate.asking:Options": "analysis.investigate.asking:Arguments",
    "investigate.beyond:SURVEY_STEPS": "analysis.investigate.pattern:SURVEY_STEPS",
    "investigate.beyond:describe_pattern": "analysis.investigate.pattern:describe_pattern",
    "investigate.beyond:lowest_edge": "analysis.investigate.pattern:lowest_edge",
    "investigate.beyond:results_by_size": "analysis.investigate.seen:results_by_size",
    "investigate.causes": "analysis.investigate.experiments",
    "investigate.conditions": "analysis.investigate.experiments",
    "investigate.conditions:CONDITIONS": "analysis.investigate.experiments:SETTING_CAUSES",
    "investigate.edge:binds_coarsely": "analysis.investigate.seen:binds_coarsely",
    "investigate.ends": "analysis.investigate.defaults",
    "investigate.findings:CAUSES": "analysis.investigate.findings:GENERAL_CAUSES",
    "investigate.findings:Diagnosis": "analysis.investigate.findings:Conclusion",
    "investigate.findings:Finding": "analysis.investigate.findings:CauseFinding",
    "investigate.findings:Status": "analysis.investigate.findings:CauseStatus",
    "investigate.memory:press": "analysis.investigate.memory:try_with_ballast",
    "investigate.notebook": "analysis.investigate.evidence",
    "investigate.notebook:Notebook": "analysis.investigate.evidence:EvidenceReader",
    "investigate.question:Axis": "analysis.investigate.question:SearchAxis",
    "investigate.readiness": "analysis.investigate.asking",
    "investigate.reproduce": "analysis.investigate.ends",
    "investigate.search:FLAKY_PASSES": "analysis.investigate.flaky:FLAKY_PASSES",
    "investigate.search:MOST_REPEATS": "analysis.investigate.repeatable:MOST_REPEATS",
    "investigate.search:RUNS_BEYOND": "analysis.investigate.budget:RUNS_BEYOND",
    "investigate.search:RUNS_FOR_CAUSES": "analysis.investigate.budget:RUNS_FOR_CAUSES",
    "investigate.search:RUNS_FOR_ENDS": "analysis.investigate.budget:RUNS_FOR_ENDS",
    "investigate.search:RUNS_FOR_PREDICTIONS": "analysis.investigate.budget:RUNS_FOR_PREDICTIONS",
    "investigate.search:RUNS_TO_CONFIRM": "analysis.investigate.budget:RUNS_TO_CONFIRM",
    "investigate.search:budget": "analysis.investigate.budget:budget",
    "investigate.trials:Attempt": "analysis.investigate.trials:Observation",
    "investigate.trials:Evidence": "analysis.investigate.trials:Observations",
    "judge.attempts:Attempt": "core.proof:Attempt",
    "judge.case:NO_OUTPUT": "core.proof:NO_OUTPUT",
    "judge.case:PASSING": "core.proof:PASSING",
    "judge.case:Verdict": "core.proof:Verdict",
    "judge.controls": "judge.baselines",
    "judge.controls:weigh_against_controls": "judge.baselines:weigh_against_baselines",
    "judge.traffic": "judge.speed",
    "lab": "pipeline.lab",
    "launch": "_util.launch",
    "ledger": "pipeline.ledger",
    "limits": "config.limits",
    "locks": "_util.locks",
    "machine": "runners.host",
    "machine.allowance": "runners.host",
    "machine.allowance:Allowance": "runners.host:TimeBudget",
    "machine.bundles": "runners.host",
    "machine.state": "runners.host",
    "oracle": "models.oracle",
    "oracle.scoring:CHUNK": "models.oracle.reading:CHUNK",
    "oracle.scoring:Oracle": "models.oracle.scoring:Scorer",
    "pieces": "report.token_text",
    "pieces:Pieces": "report.token_text:TokenText",
    "pieces:keep_pieces": "report.token_text:keep_token_text",
    "pieces:pieces_in": "report.token_text:token_text_in",
    "pins": "models.pins",
    "pins.manifest": "models.pins.origin",
    "planning": "pipeline",
    "planning.models": "models.resolve",
    "probes": "models.synthetic",
    "probes.prompt": "models.synthetic.tokens",
    "probes.tokenizer": "models.synthetic.checkpoint",
    "probes.vocabulary": "models.synthetic.tokens",
    "processes": "_util.processes",
    "project": "core.project",
    "prompts": "models.prompts",
    "protocol": "core.protocol",
    "protocol:Probe": "core.protocol:ProbeAnswer",
    "records": "core.records",
    "records:Status": "core.records:RunStatus",
    "redact": "exchange.redact",
    "remote": "runners.ssh",
    "remote.transfer": "runners.ssh.link",
    "reports": "report",
    "reports.html.speed:BOTTOM": "report.html.axes:BOTTOM",
    "reports.html.speed:LEFT": "report.html.axes:LEFT",
    "reports.html.speed:RIGHT": "report.html.axes:RIGHT",
    "reports.html.speed:TOP": "report.html.axes:TOP",
    "reports.sections": "report.labels",
    "reports.sections:Section": "report.labels:RowGroup",
    "resources": "_util.resources",
    "rows": "core.rows",
    "runners.coreai_cache": "runners.coreai_cpu.cache",
    "runners.coreai_engine": "runners.coreai_cpu.engine",
    "runners.ios": "runners.apple.ios",
    "runners.llama_server": "runners.llama_cpp.server",
    "runners.macos": "runners.apple.macos",
    "runners.program": "runners.sdk",
    "runners.remote": "runners.ssh.runner",
    "runners.this_machine": "runners.machine",
    "runners.torch_engine": "runners.torch.engine",
    "running": "pipeline",
    "running.attempt:Outcome": "pipeline.attempt:Filing",
    "running.bundles": "models.bundles",
    "running.bundles:Build": "models.bundles:BuiltBundle",
    "scaffold": "pipeline.scaffold",
    "secondhand": "exchange.secondhand",
    "tables": "pipeline",
    "tables.builds": "analysis.envelope",
    "tables.builds:Build": "analysis.envelope:BundleOnBuild",
    "tables.envelope": "analysis.envelope",
    "tables.scoring": "pipeline.cases",
    "workflow": "pipeline.workflow",
}
# The functions of a package whose first parameter had another name: (then, now).
RENAMED_PARAMETER = {"investigate": ("book", "reader")}
_PREFIX = "kvcliff."
_LOST_NAMES = {each.partition(":")[0] for each in MOVED if ":" in each}


def _module_now(old: str) -> str:
    package, _, name = old.rpartition(".")
    return MOVED.get(old) or (f"{_module_now(package)}.{name}" if package else old)


def _forward(module: ModuleType) -> None:
    """Lets the module of an old path find each name where it is now."""
    old = module.__name__[len(_PREFIX) :]

    def lookup(name: str) -> object:
        home, _, now = MOVED.get(f"{old}:{name}", f"{_module_now(old)}:{name}").partition(":")
        if (home, now) == (old, name):
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        found = importlib.import_module(_PREFIX + home)
        if name == "__all__":
            renamed = [each.partition(":")[2] for each in MOVED if each.startswith(f"{old}:")]
            return [each for each in (*vars(found), *renamed) if not each.startswith("_")]
        renamed_parameter = RENAMED_PARAMETER.get(old.partition(".")[0])
        value = getattr(found, now)
        return _taking(value, *renamed_parameter) if renamed_parameter else value

    vars(module)["__getattr__"] = lookup


def _taking(function: Any, then: str, now: str) -> object:
    """`function`, with its first parameter under the name that it had."""
    import functools
    import inspect

    parameters = list(inspect.signature(function).parameters.values()) if inspect.isfunction(function) else []
    if not parameters or parameters[0].name != now:
        return function

    @functools.wraps(function)
    def released(*positional: object, **named: object) -> object:
        return function(*positional, **{now if key == then else key: each for key, each in named.items()})

    vars(released)["__signature__"] = inspect.Signature([parameters[0].replace(name=then), *parameters[1:]])
    return released


class _StayedInPlace(SourceFileLoader):
    """Loads a module that has not moved, though some of its names have."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _forward(module)


class _OldPaths:
    """Finds and loads a module that has moved, as one that forwards to its new place."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        old = name[len(_PREFIX) :]
        if not name.startswith(_PREFIX):
            return None
        if _module_now(old) == old:
            spec = PathFinder.find_spec(name, path) if old in _LOST_NAMES else None
            if spec and spec.origin:
                spec.loader = _StayedInPlace(name, spec.origin)
            return spec
        from importlib.util import find_spec

        now = find_spec(_PREFIX + _module_now(old))
        is_package = now is not None and (
            now.submodule_search_locations is not None or any(each.startswith(f"{old}.") for each in MOVED)
        )
        return now and ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        _forward(module)

    def get_code(self, name: str) -> CodeType:
        """For `python -m`."""
        now = _PREFIX + _module_now(name[len(_PREFIX) :])
        return compile(f"import runpy; runpy.run_module({now!r}, run_name='__main__')", name, "exec")


def install() -> None:
    """Makes the old paths importable."""
    sys.meta_path.insert(0, _OldPaths())
