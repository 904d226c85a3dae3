"""This account's built runners and bundle copies. They belong to no study, and never reach git."""

from __future__ import annotations

import os
from pathlib import Path


def state_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share") / "kvcliff"
