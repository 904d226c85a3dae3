"""Why the runner did not build, from the build tool's log."""

from __future__ import annotations

import re
from pathlib import Path

from kvcliff.apple.app_project import APP_NAME
from kvcliff.config.runtime_tags import DEFAULT_REVISION

_CURRENT = f"Set `runtime: {{revision: {DEFAULT_REVISION}}}`, with `guard: off` to test without its guard."


def explain_failure(log: Path) -> str:
    text = log.read_text(encoding="utf-8", errors="replace")
    errors = list(dict.fromkeys(line.strip() for line in text.splitlines() if "error:" in line.lower()))
    remedy = _remedy(text, "\n".join(errors), log.with_name(f"{APP_NAME}.xcodeproj"))
    return "\n".join(
        filter(None, ["The runner did not build.", *errors[:5], remedy, f"The whole log is {log}."])
    )


def _remedy(log: str, errors: str, project: Path) -> str | None:
    """In order: the later signs are less specific."""
    remedies = (
        (log, "No space left on device", "This Mac's disk is full. Free some space and run setup again."),
        (
            log,
            "errSecInternalComponent",
            "The keychain is locked, as it is over ssh. Run setup on the Mac itself.",
        ),
        (
            log,
            "No Account for Team",
            "Sign in to that team in Xcode > Settings > Accounts, or pass another `--team`.",
        ),
        (
            log,
            "No Accounts|doesn.t (?:include|support) the .*[Ii]ncreased.[Mm]emory",
            "The app's id is not yet registered with the Increased Memory Limit capability, and xcodebuild "
            f"cannot do that even when you are signed in. Open {project} in Xcode, signed in to the team, "
            "build it once for the iPhone (Product > Build), and run this setup again. Or pass `--app-id` "
            "with an id that has the capability.",
        ),
        (
            errors,
            "[Ff]ailed [Rr]egistering [Bb]undle [Ii]dentifier|cannot be registered",
            "The app's id is not free for this team. Pass another with `--app-id`.",
        ),
        (
            errors,
            r"capabilities:|LanguageModelCapabilities",
            "This runtime calls `LanguageModelCapabilities(capabilities:)`, which Xcode 27 "
            f"dropped in beta 5. {_CURRENT}",
        ),
        (
            errors,
            "(?:module dependency:|no such module) 'CoreAI'",
            "This Xcode has no Core AI. Install Xcode 27, and select it with `sudo xcode-select -s`.",
        ),
        (
            errors,
            r"/coreai-models/.*\.swift:\d+",
            f"The runtime's own source does not compile with this Xcode. Try a later `runtime.revision`; "
            f"the default is {DEFAULT_REVISION}.",
        ),
        (
            errors,
            r"/(?:Runner/Sources|App)/.*\.swift:\d+",
            "kvcliff's own Swift code does not fit this runtime or SDK. Please report these lines.",
        ),
    )
    return next((remedy for text, sign, remedy in remedies if re.search(sign, text)), None)
