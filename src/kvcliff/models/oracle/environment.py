"""A pinned environment for an oracle whose model code needs other libraries than kvcliff's."""

import subprocess
import sys
from pathlib import Path

from kvcliff._util.processes import last_lines
from kvcliff.core.errors import KvcliffError


def make_environment(folder: Path, requirements: Path) -> None:
    """Leaves a finished one alone. scripts/env marks those that it finished in the same way."""
    mark = folder / ".made-from"
    if mark.exists():
        return
    print(f"Installing {folder}", file=sys.stderr, flush=True)
    for command in (
        [sys.executable, "-m", "venv", str(folder)],
        [str(folder / "bin" / "python"), "-m", "pip", "install", "--requirement", str(requirements)],
    ):
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise KvcliffError(f"Could not install {folder}. {last_lines(done.stderr or done.stdout)}")
    mark.write_text(f"{requirements.name}\n")
