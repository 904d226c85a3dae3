"""The command line that speaks the runner protocol for a configured target."""

import json

from kvcliff.config.targets import CommandTarget, Target
from kvcliff.launch import module_command


def runner_command(name: str, target: Target) -> list[str]:
    """Append `probe`, or `run REQUEST RESULT`, and start it in the study's folder."""
    options = json.dumps({"name": name, **target.model_dump(mode="json")})
    if target.host:
        return [*module_command("kvcliff.runners.remote"), options]
    if isinstance(target, CommandTarget):
        return list(target.command)
    module = "kvcliff.runners." + target.runner.replace("-", "_")
    return [*module_command(module, getattr(target, "python", None)), options]
