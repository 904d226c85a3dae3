"""Content that has been fixed: a commit's files, a local folder's, or a generated probe model's."""

from typing import Any, Literal

from kvcliff.records import Frozen

Role = Literal["source", "bundle"]

# The small files that planning reads. A pin keeps them, so that planning needs no network.
DESCRIPTORS = ("config.json", "generation_config.json", "metadata.json")


class Origin(Frozen):
    format: int = 1
    id: str
    role: Role
    repo: str | None = None
    revision: str | None = None  # as configured
    commit: str | None = None
    path: str | None = None
    dir: str | None = None
    files: tuple[str, ...]
    descriptors: dict[str, dict[str, Any]]

    @property
    def label(self) -> str:
        if self.dir and self.dir.startswith(".kvcliff/probes/"):
            return f"probe model {self.id[:8]}"
        return self.dir or "/".join(filter(None, [f"{self.repo}@{(self.commit or '')[:12]}", self.path]))
