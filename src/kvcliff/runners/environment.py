"""A runtime that is a Python library with a pinned environment of its own. Standard library only."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from kvcliff._util.launch import module_command
from kvcliff._util.resources import shipped
from kvcliff.core.errors import NotSetUp


def installed(packages: Iterable[str]) -> dict[str, str]:
    """The version of each of these packages that this interpreter has. None of them is imported."""
    return {name: each.version for name in packages for each in [*metadata.distributions(name=name)][:1]}


@dataclass(frozen=True)
class Environment:
    """What `scripts/env NAME` makes from envs/NAME.txt."""

    name: str
    packages: tuple[str, ...]  # any one of them is the runtime
    pip_arguments: str

    def missing(self, what: str) -> NotSetUp:
        """The error for an interpreter that lacks `what`, with the commands that install it."""
        return NotSetUp(
            f"{what} is not installed in this target's Python. Run `scripts/env {self.name}` in kvcliff's "
            f"checkout, or `pip install {self.pip_arguments}` in the Python that the target's `python` names."
        )

    def enter(self, module: str) -> None:
        """Starts this runner again in the environment's Python, if there is one and the target names none.

        The study's environment comes first, then this interpreter if it has the runtime, then the checkout's.
        """
        arguments = sys.argv[1:]
        keys = json.loads(arguments[0]) if arguments and arguments[0].startswith("{") else {}
        if not keys or keys.get("python"):
            return
        python = Path(".venvs", self.name, "bin", "python")
        if not python.exists() and not installed(self.packages):
            python = shipped(str(python))
        if python.exists():
            named = json.dumps({**keys, "python": str(python)})
            os.execv(python, [*module_command(module, str(python.absolute())), named, *arguments[1:]])
