"""This Mac, and the runner as a process on it."""

from __future__ import annotations

import json
import os
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path

from kvcliff.runners.apple.builds import BuiltRunner
from kvcliff.runners.apple.tools import field_of, output_of
from kvcliff.runners.apple.watching import ENGINE_ENVIRONMENT
from kvcliff.runners.sdk import Json

_HARDWARE = ("ioreg", "-rd1", "-c", "IOPlatformExpertDevice")


def chip() -> str:
    return output_of("sysctl", "-n", "machdep.cpu.brand_string")


def system(key: str) -> str:
    return field_of(rf"^{key}:\s+(.+)", "sw_vers")


def device_ids() -> Json:
    uuid, serial = (field_of(rf'"IOPlatform{key}" = "(.+)"', *_HARDWARE) for key in ("UUID", "SerialNumber"))
    return {"device": uuid, "private": [serial, socket.gethostname()]}


class MacProcess:
    stamp: str | None = None

    def __init__(
        self,
        build: BuiltRunner,
        request: Json,
        folder: Path,
        env: Mapping[str, str] | None = None,
        engine_env: Mapping[str, str] = ENGINE_ENVIRONMENT,
    ) -> None:
        self._folder = folder
        (folder / "request.json").write_text(json.dumps(request))
        self._process = subprocess.Popen(
            [build.product, "run", folder / "request.json", folder / "result.json"],
            env={**os.environ, **engine_env, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,  # a second copy of log.txt
        )

    def read(self, name: str) -> bytes | None:
        path = self._folder / name
        return path.read_bytes() if path.exists() else None

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def require_device(self) -> None:
        """A Mac computes on behind a locked screen."""

    def cause_of_death(self) -> str:
        status = self._process.wait()
        return f"It was killed by signal {-status}." if status < 0 else f"It exited with status {status}."

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
