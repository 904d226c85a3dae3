"""One launch of the runner's app, detached: a console is unreliable, and loses a crash's last lines."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping

from kvcliff.apple.app_project import APP_NAME
from kvcliff.apple.builds import Build
from kvcliff.apple.container import app_domain, fetch
from kvcliff.apple.crash_reports import find_report
from kvcliff.apple.devicectl import dig
from kvcliff.apple.failures import DevicectlError, Failure
from kvcliff.apple.phones import Phone
from kvcliff.apple.watching import ENGINE_ENVIRONMENT
from kvcliff.errors import NotNow
from kvcliff.machine.allowance import Allowance
from kvcliff.runners.program import Json

_BUSY_S = 180  # a phone refuses launches for a while after an install


class PhoneApp:
    def __init__(
        self,
        phone: Phone,
        build: Build,
        run_id: str,
        allowance: Allowance,
        report_wait_s: float,
        env: Mapping[str, str] | None = None,
    ):
        self._phone, self._build, self._run_id = phone, build, run_id
        self._report_wait_s = report_wait_s
        self.stamp: str | None = build.stamp
        launched = self._launch(env or {}, min(_BUSY_S, allowance.to_prepare))
        self._pid = dig(launched, "process.processIdentifier")
        if self._pid is None:
            raise NotNow("devicectl launched no process. Unlock the iPhone and run again.")

    def _launch(self, env: Mapping[str, str], patience_s: float) -> Json:
        environment = json.dumps({**ENGINE_ENVIRONMENT, **env, "KVCLIFF_RUN_ID": self._run_id})
        arguments = ["--terminate-existing", "--environment-variables", environment, self._build.app_id]
        return self._phone.call_patiently(
            "process launch", *arguments, timeout_s=60, patience_s=patience_s, passing=[Failure.BUSY]
        )

    def read(self, name: str) -> bytes | None:
        return fetch(self._phone, app_domain(self._build), f"Documents/runs/{self._run_id}/{name}")

    def is_alive(self) -> bool:
        return any(
            each.get("processIdentifier") == self._pid and each.get("executable", "").endswith(f"/{APP_NAME}")
            for each in self._phone.call("info processes").get("runningProcesses", [])
        )

    def require_device(self) -> None:
        if self._phone.is_locked():
            raise DevicectlError(Failure.LOCKED)

    def cause_of_death(self) -> str:
        """The phone takes some seconds to write a report."""
        end = time.monotonic() + self._report_wait_s
        while not (report := find_report(self._phone, self._pid)):
            if time.monotonic() > end:
                return "There is no crash report, as after signal 9, which most often means too much memory."
            time.sleep(self._report_wait_s / 5)
        print(report.excerpt, flush=True)
        return report.cause

    def stop(self) -> None:
        self._phone.call("process terminate", "--pid", str(self._pid), "--kill", timeout_s=10)
