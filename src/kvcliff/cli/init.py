import shlex
from pathlib import Path
from typing import Annotated

import typer

from kvcliff.core.project import Project
from kvcliff.pipeline.scaffold import create_study


def command(folder: Annotated[Path, typer.Argument(help="The study's folder.")] = Path()) -> None:
    """Write a new study: config, Snakefile and dvc.yaml, with git and DVC set up."""
    create_study(Project(folder.absolute()))
    print(f"Made a study in {folder}. Read its config.yaml, then:")
    print(f"  cd {shlex.quote(str(folder))}\n  kvcliff run")
