"""Making a folder so that it appears whole or not at all."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

from kvcliff.locks import held


def build_once(folder: Path, build: Callable[[Path], None]) -> None:
    """`build` creates the folder that it is given."""
    with held(folder.with_name(f"{folder.name}.lock")):
        if folder.exists():
            return
        staged = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(staged, ignore_errors=True)
        build(staged)
        staged.rename(folder)
