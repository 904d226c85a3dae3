"""Bundles as plain files. Core AI does not follow the links of a Hugging Face or DVC cache."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from kvcliff.folders import build_once
from kvcliff.hashing import key_of
from kvcliff.machine.state import state_folder


def file_sizes(folder: Path) -> dict[str, int]:
    """By relative path, through links."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in sorted(paths)}


def stored_bundle(bundle_id: str) -> Path:
    return state_folder() / "bundles" / key_of(bundle_id)


def without_links(folder: Path, bundle_id: str) -> Path:
    """The folder itself if it holds no link. Otherwise a copy, which shares its disk space where it can."""
    folder = folder.resolve()
    sizes = file_sizes(folder)
    if all((folder / name).resolve() == folder / name for name in sizes):
        return folder

    def copy(staged: Path) -> None:
        for name in sizes:
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link((folder / name).resolve(), staged / name)
            except OSError:
                shutil.copyfile(folder / name, staged / name)

    stored = stored_bundle(bundle_id)
    if stored.exists() and file_sizes(stored) != sizes:
        shutil.rmtree(stored)
    build_once(stored, copy)
    return stored
