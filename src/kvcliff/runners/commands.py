"""The command line that speaks the runner protocol for a configured target."""

import json

from kvcliff._util.launch import module_command
from kvcliff.config.targets import CommandTarget, Target
from kvcliff.runners.sdk import runner_module


def runner_command(name: str, target: Target) -> list[str]:
    """Append `probe`, or `run REQUEST RESULT`, and start it in the study's folder."""
    options = json.dumps({"name": name, **target.model_dump(mode="json")})
    if target.host:
        return [*module_command("kvcliff.runners.ssh.runner"), options]
    if isinstance(target, CommandTarget):
        return list(target.command)
    module = runner_module(target.runner)
    return [*module_command(module, getattr(target, "python", None)), options]
