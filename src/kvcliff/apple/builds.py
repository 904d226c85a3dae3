"""The runners that `kvcliff setup` has built: one for each kind of target and runtime."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from kvcliff.apple.devicectl import read_object
from kvcliff.apple.runtime import Runtime
from kvcliff.apple.tools import require_xcrun
from kvcliff.errors import NotNow, NotSetUp
from kvcliff.files import write_json
from kvcliff.hashing import key_of
from kvcliff.machine.state import state_folder
from kvcliff.runners.program import Json

# Raise it when a change in ios/ could change a result. Every Apple cell then runs again.
RUNNER_VERSION = "1"


@dataclass(frozen=True)
class Build:
    stamp: str  # new with each build; the app's CFBundleVersion
    product: str
    runtime: str  # with the commit that was compiled
    xcode: str
    runner: str
    stand_in: bool
    app_id: str = ""

    @property
    def identity(self) -> Json:
        return {
            "compiler": self.xcode,
            "runtime": self.runtime,
            "runner": self.runner,
            "planted": self.stand_in,
        }


def build_folder(options: Json) -> Path:
    runtime = Runtime.of(options)
    return state_folder() / str(options["runner"]) / key_of([runtime.repo, runtime.revision])


def save_build(options: Json, build: Build) -> None:
    write_json(build_folder(options) / "build.json", dataclasses.asdict(build))


def load_build(options: Json) -> Build:
    require_xcrun()
    setup = f"Run `kvcliff setup {options['runner']}`."
    saved = read_object(build_folder(options) / "build.json")
    if saved is None:
        raise NotSetUp(f"No runner is built for runtime {Runtime.of(options).revision}. {setup}")
    if saved.get("runner") != RUNNER_VERSION:
        raise NotNow(f"Its runner was built by another version of kvcliff. {setup}")
    build = Build(**saved)
    if not Path(build.product).exists():
        raise NotNow(f"Its built runner has been deleted. {setup}")
    return build
