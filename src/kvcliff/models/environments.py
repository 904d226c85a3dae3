"""The Python interpreters that a config may name: making one, listing its packages, running a job in it."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

from kvcliff._util.files import write_json
from kvcliff._util.launch import module_command
from kvcliff._util.processes import describe_exit, last_lines, supervise
from kvcliff.core.errors import KvcliffError, NotSetUp

_LIST_VERSIONS = (
    "import json, importlib.metadata as m;"
    "print(json.dumps({d.name.lower().replace('_', '-'): d.version for d in reversed([*m.distributions()])}))"
)


def make_environment(folder: Path, requirements: Path) -> None:
    """Makes a virtual environment from `requirements`, unless this or scripts/env has finished one there."""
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


def installed_versions(python: str | None, packages: Sequence[str], cwd: Path) -> dict[str, str]:
    """The version of each package in `python` (None: this one), without a build tag such as +cpu.

    It imports none of them, and raises NotSetUp if one is missing.
    """
    found = _versions_here(packages) if python is None else _versions_in(python, cwd)
    if missing := [name for name in packages if name not in found]:
        raise NotSetUp(f"{missing[0]} is not installed for {python or 'this Python'}.")
    return {name: found[name].partition("+")[0] for name in packages}


def _versions_here(packages: Sequence[str]) -> dict[str, str]:
    return {name: each.version for name in packages for each in [*metadata.distributions(name=name)][:1]}


def _versions_in(python: str, cwd: Path) -> dict[str, str]:
    try:
        answer = subprocess.run([python, "-c", _LIST_VERSIONS], cwd=cwd, capture_output=True, timeout=120)
        return dict(json.loads(answer.stdout))
    except (OSError, ValueError, subprocess.TimeoutExpired):
        raise NotSetUp(
            f"The interpreter {python!r} does not start. Make its environment (docs/config.md), or correct "
            "`python`."
        ) from None


def run_worker(
    module: str, job: Mapping[str, object], *, python: str | None, cwd: Path, scratch: Path, doing: str
) -> None:
    """Runs a heavy step in its own process. Its stdout is progress; its stderr is shown if it fails."""
    write_json(scratch / "job.json", job)
    with (scratch / "stderr").open("w+b") as stderr:
        command = [*module_command(module, python), str(scratch / "job.json")]
        ending = supervise(command, cwd=cwd, stdout=sys.stderr.buffer, stderr=stderr)
        stderr.seek(0)
        complaint = stderr.read().decode(errors="replace")
    if ending.returncode != 0:
        _, plain, message = complaint.rpartition("kvcliff: ")
        cause = (
            message.strip() if plain else f"It {describe_exit(ending.returncode)}. {last_lines(complaint)}"
        )
        raise KvcliffError(f"Could not {doing}. {cause}")
