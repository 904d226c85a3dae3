"""The phone's free space. devicectl does not tell it, so the runner's app is started for a moment to ask."""

from __future__ import annotations

import contextlib
import json
import time

from kvcliff.apple.app_project import APP_NAME
from kvcliff.apple.builds import Build
from kvcliff.apple.container import app_domain, fetch, sizes_in
from kvcliff.apple.phones import Phone

_WAIT_S = 5
_FRESH_S = 30  # two targets on one phone ask at once, and either's answer will do


def free_and_held(phone: Phone, build: Build) -> tuple[int, int] | None:
    """Bytes that are free, and bytes in the app's container. A cell that is running is left alone."""
    asked_at = time.time()
    running = phone.call("info processes").get("runningProcesses", [])
    if not any(each.get("executable", "").endswith(f"/{APP_NAME}") for each in running):
        question = json.dumps({"KVCLIFF_ASK_STORAGE": str(asked_at)})
        phone.call("process launch", "--environment-variables", question, build.app_id)
    end = time.monotonic() + _WAIT_S
    while time.monotonic() < end:
        with contextlib.suppress(ValueError, KeyError):  # no answer yet
            answer = json.loads(fetch(phone, app_domain(build), "Documents/storage.json") or b"")
            if abs(float(answer["question"]) - asked_at) < _FRESH_S:
                held = sizes_in(phone.call("info files", *app_domain(build)))
                return answer["free_bytes"], sum(filter(None, held.values()))
        time.sleep(0.2)
    return None
