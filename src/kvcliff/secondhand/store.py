"""results/imports/: one JSON file for each import, holding what was read from the original."""

import json
from pathlib import Path
from typing import Literal

from kvcliff.config.base import Line, Name
from kvcliff.config.reported import Amount, Claim, Count
from kvcliff.errors import KvcliffError
from kvcliff.files import write_json
from kvcliff.records import Frozen

IMPORT_FORMAT = 1
ORIGINALS = "originals"
PRIVATE = "private"  # originals that hold private data; git ignores it, and no archive takes it


class ImportedClaim(Claim):
    """A claim, with what only a log or an archive can give."""

    evidence: Literal["imported", "reported", "planted"] = "imported"
    source: Line | None = None  # set where the file itself had it at second hand
    text: str | None = None  # the output, or the log lines that the verdict rests on
    impossible_speed: bool = False
    ceiling_tokens_per_s: Amount | None = None
    device: Name | None = None  # a hash
    runner: Line | None = None
    fill: Count | None = None
    ballast_mib: Count | None = None
    turns: Count | None = None
    tokens_read: Count | None = None
    precision: Name | None = None
    onset: Count | None = None
    symptom: Line | None = None
    max_gap: float | None = None
    mean_gap: float | None = None
    bundle_id: Line | None = None
    last_run: Name | None = None


class Import(Frozen):
    format: int = IMPORT_FORMAT
    id: str
    name: str  # of the file, without its folder
    kind: str
    sha256: str  # of the file as it was given
    original: str  # the copy, relative to the imports folder
    labels: dict[str, str]  # given on the command line, for what the file does not say
    rows: list[ImportedClaim]

    def claims(self) -> list[ImportedClaim]:
        return [row.completed(self.labels) for row in self.rows]


def _read(path: Path) -> Import:
    try:
        document = json.loads(path.read_bytes())
        if document["format"] > IMPORT_FORMAT:
            raise KvcliffError(
                f"{path} has format {document['format']}, and this kvcliff reads up to {IMPORT_FORMAT}. "
                "Upgrade kvcliff. The file was left alone."
            )
        stored = Import.model_validate(document)
        Claim.model_validate(stored.labels)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise KvcliffError(
            f"{path} is damaged, and was left alone. Restore it from git, or remove it and import again."
        ) from error
    return stored


def read_imports(folder: Path) -> list[Import]:
    imports = [_read(path) for path in sorted(folder.glob("[!.]*.json"))]
    return sorted(imports, key=lambda each: (each.name, each.id))


def write_import(folder: Path, each: Import) -> None:
    write_json(folder / f"{each.id}.json", {"format": each.format} | each.model_dump(exclude_defaults=True))
