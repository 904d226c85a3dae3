import os
import sys
from pathlib import Path

import typer

from kvcliff.project import Project
from kvcliff.resources import shipped
from kvcliff.scaffold import link_programs

CONTEXT = {"allow_extra_args": True, "ignore_unknown_options": True}


def command(context: typer.Context) -> None:
    """Run the study: `snakemake --cores 4`, with any further arguments."""
    project = Project()
    if project.config.exists():
        link_programs(project)
    # As if the environment were activated, for runners that start `python`.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    snakefile = [] if (project.root / "Snakefile").exists() else ["--snakefile", str(shipped("Snakefile"))]
    os.execv(sys.executable, [sys.executable, "-m", "snakemake", "--cores", "4", *snakefile, *context.args])
