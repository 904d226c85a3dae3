"""Find the KV cache size at which an on-device LLM goes wrong, and why.

Only the names in `__all__` are public (docs/api.md). Each is loaded when it is first used, since this file
also runs on a Mac's bare Python 3.9.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from kvcliff import _moved

if TYPE_CHECKING:
    from kvcliff._util.resources import shipped
    from kvcliff.config.targets import TargetBase
    from kvcliff.core.errors import KvcliffError, NotNow, NotSetUp
    from kvcliff.pipeline.answers import (
        CheckAnswer,
        Diagnosis,
        Diff,
        DismissedRun,
        GateAnswer,
        Plan,
        RunSummary,
        TextVerdict,
    )
    from kvcliff.pipeline.study import Study
    from kvcliff.runners.sdk import Conversation, ProbeResult, Refusal, RunRequest, RunResult, serve
    from kvcliff.runners.spec import Converter, RunnerSpec

__version__ = "0.1.0"
__all__ = [
    "CheckAnswer", "Conversation", "Converter",
    "Diagnosis", "Diff", "DismissedRun", "GateAnswer", "KvcliffError", "NotNow", "NotSetUp", "Plan",
    "ProbeResult", "Refusal", "RunRequest", "RunResult", "RunSummary", "RunnerSpec", "Study", "TargetBase",
    "TextVerdict", "serve", "shipped",
]  # fmt: skip
_HOMES = {
    "_util.resources": ("shipped",),
    "config.targets": ("TargetBase",),
    "core.errors": ("KvcliffError", "NotNow", "NotSetUp"),
    "pipeline.answers": (
        "CheckAnswer",
        "Diagnosis",
        "Diff",
        "DismissedRun",
        "GateAnswer",
        "Plan",
        "RunSummary",
        "TextVerdict",
    ),
    "pipeline.study": ("Study",),
    "runners.sdk": ("Conversation", "ProbeResult", "Refusal", "RunRequest", "RunResult", "serve"),
    "runners.spec": ("Converter", "RunnerSpec"),
}

if not TYPE_CHECKING:  # or a misspelt name would pass a type check

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_moved.install()
