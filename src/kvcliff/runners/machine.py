"""The identity of a runner that computes on the machine it is started on. Standard library only."""

from __future__ import annotations

import platform
import subprocess
import sys
from pathlib import Path

from kvcliff._util.hashing import device_hash


def lock_name(device: str, computes_here: bool | None, host: str | None) -> str:
    """What runs take turns on: the device's hash, told apart by host where two may have the same."""
    return device_hash(f"{device}@{host}") if host and computes_here else device


def machine_identity() -> dict[str, str]:
    """A probe's `device`, `device_model` and `os_build` for this machine's processor.

    They hold no host name or path, so a fresh clone or a new container is still the same device.
    """
    processor = f"{platform.machine()} {_processor_name()}".strip()
    return {"device": processor, "device_model": _processor_name(), "os_build": _os_build()}


def _sysctl(name: str) -> str:
    return subprocess.run(["/usr/sbin/sysctl", "-n", name], capture_output=True, text=True).stdout.strip()


def _processor_name() -> str:
    if sys.platform == "darwin":
        return _sysctl("machdep.cpu.brand_string")
    try:
        with Path("/proc/cpuinfo").open() as lines:
            return next(
                (line.partition(":")[2].strip() for line in lines if line.startswith("model name")), ""
            )
    except OSError:
        return ""


def _os_build() -> str:
    if sys.platform == "darwin":
        return _sysctl("kern.osversion")
    try:
        release = platform.freedesktop_os_release()  # not the kernel, which is the host's in a container
    except (OSError, AttributeError):  # Python 3.9 lacks the function
        return platform.system()
    return f"{release['ID']} {release.get('VERSION_ID', '')}".strip()
