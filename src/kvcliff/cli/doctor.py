"""`kvcliff doctor`."""

import dataclasses
import json
from typing import Annotated

import typer

from kvcliff.core.project import Project
from kvcliff.pipeline.doctor import Advice, Requirement, examine
from kvcliff.report.escape import for_terminal


def command(
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Show each target's device, OS build and lock state, check the tools, and say what to do next."""
    checkup = examine(Project())
    if as_json:
        print(json.dumps(dataclasses.asdict(checkup), indent=1))
        return
    blocks = [_lines(finding) for finding in checkup.targets]
    blocks.append(["This machine", *(f"  check     {_outcome(each)}" for each in checkup.checks)])
    if checkup.config_error:
        blocks.append(f"The config needs attention: {checkup.config_error}".splitlines())
    print("\n\n".join("\n".join(map(for_terminal, lines)) for lines in blocks))


def _lines(found: Advice) -> list[str]:
    kind = f" ({found.runner}{f' on {found.host}' if found.host else ''})" if found.runner else ""
    facts = [
        ("device", found.device),
        (
            "OS build",
            found.os_build and found.os_build + (f" ({found.os_version})" if found.os_version else ""),
        ),
        ("lock", None if found.locked is None else "locked" if found.locked else "unlocked"),
        ("compiler", found.compiler),
        ("runtime", found.runtime),
        *(("check", _outcome(each)) for each in found.checks),
        *(("next", step) for step in found.next),
    ]
    heading = f"{found.name}{kind}: {found.status.replace('-', ' ')}"
    return [heading, *(f"  {label:<9} {value}" for label, value in facts if value)]


def _outcome(check: Requirement) -> str:
    word = {True: "ok", False: "FAILED", None: "unknown"}[check.ok]
    return f"{check.name}, {word}: {check.detail}"
