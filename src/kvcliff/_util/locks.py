"""File locks that the kernel releases when their holder dies, so there is never an unlock step."""

from __future__ import annotations

import contextlib
import fcntl
import os
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def held(path: Path, waiting: str | None = None) -> Iterator[int]:
    """Holds an exclusive lock on `path`, and prints `waiting` if it must wait for it.

    Yields the descriptor: a child that inherits it keeps the lock for as long as it lives.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except PermissionError:  # another user's lock file
        descriptor = os.open(path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if waiting:
                print(waiting, file=sys.stderr, flush=True)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def device_lock_path(device: str) -> Path:
    """The lock file that keeps two runs off one device.

    It is outside the study, and not under TMPDIR, so that all checkouts and users agree on it.
    """
    return Path(os.environ.get("KVCLIFF_LOCK_DIR") or "/tmp") / f"kvcliff-device-{device}.lock"
