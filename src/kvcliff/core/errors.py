"""Failures that are the user's to fix. They are shown as one message, with no traceback."""

from __future__ import annotations

import contextlib
import errno
import io
import sys
from collections.abc import Iterator

EXIT_NOT_SET_UP = 69  # EX_UNAVAILABLE
EXIT_NOT_NOW = 75  # EX_TEMPFAIL
EXIT_HUNG = 124  # as timeout(1)


class KvcliffError(Exception):
    """Says what is wrong and what to do about it."""

    exit_code = 1


class NotNow(KvcliffError):
    """The target is set up but locked, unplugged or busy. Never a verdict."""

    exit_code = EXIT_NOT_NOW


class NotSetUp(KvcliffError):
    """The target cannot run from this machine, so its cells are skipped."""

    exit_code = EXIT_NOT_SET_UP


def is_disk_full(error: OSError) -> bool:
    """Whether the disk, or the user's quota on it, has no room left."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def plain_message(error: OSError) -> str:
    """A system error as a sentence that says what to do."""
    place = f" ({error.filename})" if error.filename else ""
    remedy = "Make room and run again" if is_disk_full(error) else "Fix that and run again"
    return f"{error.strerror or error}{place}. {remedy}."


@contextlib.contextmanager
def reported_plainly() -> Iterator[None]:
    """Ends the program with one message for a user's error, or for one such as a full disk."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a name must not fail to print in an ASCII locale
            stream.reconfigure(errors="backslashreplace")
    try:
        yield
    except KvcliffError as error:
        print(f"kvcliff: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        print(f"kvcliff: {plain_message(error)}", file=sys.stderr)
        sys.exit(1)
