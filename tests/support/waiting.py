import contextlib
import os
import time

import psutil


def wait_until(condition, what, timeout_s=120):
    """Polls `condition`, and fails the test if it never holds."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.02)


def is_alive(pid):
    """Whether the process runs. A zombie does not."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_group(process):
    """As a closed terminal or a scheduler would. It needs `start_new_session=True`."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, 9)
    process.wait()
