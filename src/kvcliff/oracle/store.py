"""results/oracle: references and scores, by source, content and library versions.

A file's name ends in the hash of its content. Two machines round differently, and this lets
their files stand side by side in git.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from kvcliff.errors import KvcliffError
from kvcliff.files import write_once
from kvcliff.hashing import key_of
from kvcliff.oracle.data import Reference, Score

Stored = TypeVar("Stored", Reference, Score)

PUBLISHED = "published"  # in place of library versions; such a reference is shelved by bundle


def reference_name(prompt_ids: Sequence[int]) -> str:
    return f"reference-{key_of(prompt_ids)}"


def score_name(prompt_ids: Sequence[int], token_ids: Sequence[int]) -> str:
    return f"score-{key_of([prompt_ids, token_ids])}"


class OracleStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._shelves: dict[str, dict[str, dict[str, Path]]] = {}
        self._loaded: dict[Path, Reference | Score] = {}

    def has(self, shelf: str, name: str, libraries: str | None) -> bool:
        """With `libraries` None, any version will do."""
        versions = self._versions(shelf, name)
        return libraries in versions if libraries else bool(versions)

    def get(self, kind: type[Stored], shelf: str, name: str, libraries: str | None) -> Stored | None:
        """Made with these libraries if possible: an old build's verdict does not need its weights again."""
        versions = self._versions(shelf, name)
        path = versions.get(libraries or "") or next(iter(versions.values()), None)
        if path is None:
            return None
        value = self._loaded.get(path) or self._loaded.setdefault(path, _read(kind, path))
        assert isinstance(value, kind)
        return value

    def add(self, shelf: str, name: str, libraries: str, value: Reference | Score) -> None:
        content = value.model_dump_json().encode() + b"\n"
        path = self.folder / shelf / f"{name}.{libraries}.{_digest(content)}.json"
        if not path.exists():
            write_once(path, content)
            self._shelves.pop(shelf, None)

    def _versions(self, shelf: str, name: str) -> dict[str, Path]:
        if shelf not in self._shelves:
            index = self._shelves[shelf] = {}
            for path in sorted((self.folder / shelf).glob("*.*.*.json")):
                stored, libraries, *_ = path.name.split(".")
                index.setdefault(stored, {}).setdefault(libraries, path)
        return self._shelves[shelf].get(name, {})


def _digest(content: bytes) -> str:
    return hashlib.sha256(content.strip()).hexdigest()[:8]


def _read(kind: type[Stored], path: Path) -> Stored:
    content = path.read_bytes()
    if path.name.split(".")[2] != _digest(content):
        raise KvcliffError(
            f"The oracle file {path} is damaged. Restore it from git, or delete it to remake it."
        )
    return kind.model_validate_json(content)
