"""The coreai-models repository that a runner is built against."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from kvcliff.apple.guard import lift_guard
from kvcliff.apple.tools import output_of
from kvcliff.config.runtime_tags import DEFAULT_REVISION
from kvcliff.errors import KvcliffError
from kvcliff.runners.program import Json

STAND_IN_MARK = "kvcliff-stand-in"
_GUARD_OFF = " with the guard off"


@dataclass(frozen=True)
class Runtime:
    repo: str
    revision: str
    guard: bool = True

    @staticmethod
    def of(options: Json) -> Runtime:
        repo = options["runtime"]["repo"]
        if ":" not in repo:
            repo = str(Path(repo).expanduser().resolve())
        named = options["runtime"]
        return Runtime(repo, named.get("revision", DEFAULT_REVISION), named.get("guard", True))

    @property
    def short_name(self) -> str:
        return self.revision + ("" if self.guard else _GUARD_OFF)

    @property
    def public_name(self) -> str:
        """Owner and name, without credentials or the folders above a local one."""
        if self.repo.startswith(("/", "file:")):
            return Path(self.repo).name
        parts = re.split(r"[/:@]", self.repo.rstrip("/").removesuffix(".git"))
        return "/".join(parts[-2:])

    def check_out(self, folder: Path) -> str:
        """Returns the runtime as the target's identity names it. A branch may have moved since last time."""
        folder.mkdir(parents=True, exist_ok=True)

        def git(*arguments: str) -> str:
            return output_of("git", "-C", str(folder), *arguments)

        git("init", "--quiet")
        refs = ("+refs/heads/*:refs/remotes/origin/*", "+refs/tags/*:refs/tags/*")
        try:
            git("fetch", "--quiet", "--prune", "--", self.repo, *refs)
        except KvcliffError as error:
            raise KvcliffError(f"Cannot fetch {self.public_name}. Check `runtime.repo`. {error}") from None
        # Like the Swift package manager, take the tag v1.2.3 for the version 1.2.3.
        for name in (f"origin/{self.revision}", self.revision, f"tags/v{self.revision}"):
            try:
                commit = git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
            except KvcliffError:
                continue
            git("checkout", "--quiet", "--force", "--detach", commit)
            built = f"{self.public_name} {self.revision} ({commit[:12]})"
            if self.guard:
                return built
            lift_guard(folder, built)
            return built + _GUARD_OFF
        tags = ", ".join(git("tag", "--sort=-version:refname").split()[:8]) or "none"
        raise KvcliffError(f"{self.public_name} has no revision {self.revision!r}. Its last tags: {tags}.")


def sampling_warning(runtime: str) -> str | None:
    """For a runtime, as an identity names it, from before the fix of apple/coreai-models#121."""
    if not re.search(r" v?0\.(?:1\.\d+|2\.[0-2])-zoo \(", runtime):
        return None
    return (
        "Tags before 0.2.3-zoo garble sampled text at any capacity (apple/coreai-models#121), so a sampled "
        f"cell may fail for that reason. {DEFAULT_REVISION} has the fix."
    )
