"""What a configured target is right now."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from kvcliff.config.targets import Target
from kvcliff.project import Project
from kvcliff.records import TargetFacts
from kvcliff.runners.commands import runner_command
from kvcliff.running.probing import TargetState, probe_command


def probe_target(project: Project, name: str, target: Target) -> TargetState:
    return probe_command(runner_command(name, target), project.root, target.probe_timeout_s)


def probe_targets(project: Project, targets: Mapping[str, Target]) -> dict[str, TargetState]:
    with ThreadPoolExecutor(max_workers=16) as pool:
        states = pool.map(lambda name: probe_target(project, name, targets[name]), targets)
        return dict(zip(targets, states, strict=True))


def target_facts(target: Target, state: TargetState | None) -> TargetFacts:
    control = target.planted or bool(getattr(target, "fault", None))
    return TargetFacts(
        planted=control or bool(state and state.planted),
        control=control,
        bandwidth_gb_s=target.bandwidth_gb_s,
        reference=target.reference,
        variant_of=target.variant_of,
    )
