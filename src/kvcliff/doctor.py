"""What each target looks like from this machine, and what to do next."""

import json
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from kvcliff.config.load import load_config, load_targets
from kvcliff.config.targets import IosTarget, MacosTarget, Target
from kvcliff.errors import KvcliffError
from kvcliff.processes import supervise
from kvcliff.project import Project
from kvcliff.runners.commands import runner_command
from kvcliff.runners.program import Json
from kvcliff.running.targets import probe_target

DEFAULT_APPLE_TARGETS: dict[str, IosTarget | MacosTarget] = {
    "ios": IosTarget(runner="ios"),
    "macos": MacosTarget(runner="macos"),
}


@dataclass(frozen=True, kw_only=True)
class Finding:
    name: str
    status: str  # a TargetState's, or `invalid` for a target whose config is wrong
    runner: str | None = None
    host: str | None = None
    device: str | None = None  # a model, never an id or a name
    os_version: str | None = None
    os_build: str | None = None
    locked: bool | None = None
    compiler: str | None = None
    runtime: str | None = None
    next: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Checkup:
    config_error: str | None
    targets: list[Finding]


def examine(project: Project) -> Checkup:
    """With no targets to be read, it looks for a phone and a Mac all the same."""
    config_error = None
    targets: dict[str, Target | KvcliffError] = {**DEFAULT_APPLE_TARGETS}
    try:
        targets = load_targets(project) or targets
        load_config(project)
    except (KvcliffError, OSError) as error:
        config_error = str(error)
    with ThreadPoolExecutor(max_workers=16) as pool:
        return Checkup(
            config_error, list(pool.map(lambda name: _find(project, name, targets[name]), targets))
        )


def _find(project: Project, name: str, target: Target | KvcliffError) -> Finding:
    if isinstance(target, KvcliffError):
        return Finding(name=name, status="invalid", next=str(target).splitlines())
    state = probe_target(project, name, target)
    seen = _inspect(project, name, target) if isinstance(target, IosTarget | MacosTarget) else {}
    steps = [*seen.pop("advice", []), state.message]
    if identity := state.identity:
        seen = {"device": identity.device_model or None, **seen, "os_build": identity.os_build}
        seen |= {"compiler": identity.compiler, "runtime": identity.runtime}
        steps.append("Ready. Run `kvcliff run`.")
    return Finding(
        name=name,
        status=state.status,
        runner=target.runner,
        host=target.host,
        next=[step for step in dict.fromkeys(steps) if step],
        **seen,
    )


def _inspect(project: Project, name: str, target: Target) -> Json:
    """Empty where it fails: the probe has then said why."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        command = [*runner_command(name, target), "inspect"]
        ending = supervise(
            command, cwd=project.root, stdout=out, stderr=err, timeout_s=target.probe_timeout_s
        )
        out.seek(0)
        seen: Json = {} if ending.returncode else json.load(out)
    return seen
