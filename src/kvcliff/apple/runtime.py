"""The coreai-models repository that a runner is built against."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from kvcliff.apple.tools import output_of
from kvcliff.errors import KvcliffError
from kvcliff.runners.program import Json

STAND_IN_MARK = "kvcliff-stand-in"


@dataclass(frozen=True)
class Runtime:
    repo: str
    revision: str

    @staticmethod
    def of(options: Json) -> Runtime:
        repo = options["runtime"]["repo"]
        if ":" not in repo:
            repo = str(Path(repo).expanduser().resolve())
        return Runtime(repo, options["runtime"]["revision"])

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
            return f"{self.public_name} {self.revision} ({commit[:12]})"
        tags = ", ".join(git("tag", "--sort=-version:refname").split()[:8]) or "none"
        raise KvcliffError(f"{self.public_name} has no revision {self.revision!r}. Its last tags: {tags}.")
