"""The lines of the runner's log that speak of trouble."""

from __future__ import annotations

import re

_GPU_ERROR = re.compile(
    r"command buffer exited with error|MTL4?Command(?:Queue|Buffer)ErrorDomain"
    r"|kIOGPUCommandBufferCallbackError"
    r"|MPSGraph [\w ]{1,30} error:|out of memory|insufficient memory|bad_alloc",
    re.IGNORECASE,
)
_KEPT = 20


def gpu_errors(log: str) -> list[str]:
    lines = (line.strip()[:300] for line in log.splitlines() if _GPU_ERROR.search(line))
    return list(dict.fromkeys(lines))[:_KEPT]


def last_complaint(log: str) -> str:
    fatal = re.findall(r"Fatal error: .{1,200}", log)
    return str((gpu_errors(log) + fatal or [""])[-1])


def ran_in_background(log: str) -> bool:
    return "BackgroundExecutionNotPermitted" in log
