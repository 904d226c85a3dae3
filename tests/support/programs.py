"""Tests that need an outside program skip where it is missing, but never in CI."""

import os
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


def _missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


def needs(program):
    """The path of an installed program."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    return shutil.which(program, path=path) or _missing(program)


def needs_path(path, remedy):
    """A path that must exist. `remedy` says how to make it."""
    return path if Path(path).exists() else _missing(f"{path}: {remedy}")


def needs_root(purpose):
    if os.geteuid() != 0:
        _missing(f"root, for {purpose}")


def needs_samples(folder):
    """A folder of real captures. Only its absence skips a test: one that cannot be read fails it."""
    try:
        folder.lstat()
    except FileNotFoundError:
        pytest.skip(f"needs real captures in {folder}")
    if not any(folder.iterdir()):
        pytest.fail(f"{folder} holds no captures")
    return folder
