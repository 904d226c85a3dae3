"""`kvcliff run`"""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from kvcliff._util.resources import shipped
from kvcliff.core.errors import KvcliffError
from kvcliff.core.project import Project
from kvcliff.pipeline.cores import DEFAULT_CORES
from kvcliff.pipeline.scaffold import link_programs
from kvcliff.report.escape import for_terminal

CONTEXT = {"allow_extra_args": True, "ignore_unknown_options": True}


def command(
    context: typer.Context,
    fail_on: Annotated[
        Literal["fault", "unproven"] | None,
        typer.Option(help="Exit 1 if today's builds show a fault, or if a cell does not prove health."),
    ] = None,
) -> None:
    """Run the study: `snakemake --cores 4`, with any further arguments."""
    if fail_on and {"-n", "--dry-run", "--dryrun"} & {*context.args}:
        raise KvcliffError("--fail-on judges a run, and a dry run makes none. Leave out one of the two.")
    project = Project()
    if project.config.exists():
        link_programs(project)
    # As if the environment were activated, for runners that start `python`.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    snakefile = [] if (project.root / "Snakefile").exists() else ["--snakefile", str(shipped("Snakefile"))]
    snakemake = [
        sys.executable,
        "-m",
        "snakemake",
        "--cores",
        str(DEFAULT_CORES),
        *snakefile,
        *_with_configfile(context.args),
    ]
    if fail_on is None:
        os.execv(sys.executable, snakemake)
    if status := _wait_for(snakemake):
        raise typer.Exit(status if status > 0 else 128 - status)

    from kvcliff.pipeline.problems import failure_of
    from kvcliff.pipeline.publish import stored_table

    if failure := failure_of(stored_table(project), fail_on):
        raise KvcliffError(for_terminal(failure))


def _with_configfile(arguments: list[str]) -> list[str]:
    """`--config FILE` means what it does to our other commands. `--config KEY=VALUE` stays Snakemake's."""
    return [
        "--configfile" if word == "--config" and "=" not in following else word
        for word, following in itertools.zip_longest(arguments, arguments[1:], fillvalue="=")
    ]


def _wait_for(command: list[str]) -> int:
    with subprocess.Popen(command) as process:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to both of us
        signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
        return process.wait()
