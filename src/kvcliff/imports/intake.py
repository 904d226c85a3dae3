"""Reads every file first and stores them afterwards, so that one bad file imports nothing."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from kvcliff.archive.privacy import Scrubber, names_in
from kvcliff.errors import KvcliffError
from kvcliff.files import safe_name, write_atomic, write_once
from kvcliff.hashing import key_of
from kvcliff.imports.formats import read_text
from kvcliff.imports.reading import Reading, Unreadable, one_line
from kvcliff.limits import MIB
from kvcliff.secondhand.decoding import decode
from kvcliff.secondhand.store import ORIGINALS, PRIVATE, Import, read_imports, write_import

FILE_BYTES = 32 * MIB  # of text; an archive has its own limits
_ZIP = b"PK\x03\x04"

Status = Literal["added", "labelled", "known"]


@dataclass(frozen=True)
class Received:
    name: str
    reading: Reading  # redacted
    content: bytes
    redacted: str | None  # set where the file holds private data


def _receive(path: Path) -> Received:
    with path.open("rb") as stream:
        content = stream.read(FILE_BYTES + 1)
    if content.startswith(_ZIP):
        from kvcliff.imports import from_archive

        if path.suffix.lower() in (".xlsx", ".ods", ".numbers"):
            raise Unreadable("it is a spreadsheet. Save the table as CSV")
        return Received(
            Scrubber().text(one_line(path.name)), from_archive.read(path), path.read_bytes(), None
        )
    if len(content) > FILE_BYTES:
        raise Unreadable(f"it is over the limit of {FILE_BYTES // MIB} MiB. Split it")
    text = decode(content)
    reading = read_text(text)
    scrubber = Scrubber(names_in(text))
    clean = scrubber.text(text)
    return Received(
        scrubber.text(one_line(path.name)),
        Reading(reading.kind, [scrubber.model(each) for each in reading.claims], reading.notices),
        content,
        None if clean == text else clean,
    )


def receive(paths: Sequence[Path]) -> list[Received]:
    received, problems = [], []
    for path in paths:
        try:
            received.append(_receive(path))
        except Unreadable as error:
            problems.append(f"{one_line(str(path))}: {error}.")
        except OSError as error:
            problems.append(f"{one_line(str(path))}: {error.strerror}.")
        except KvcliffError as error:
            problems.append(str(error))
    if problems:
        raise KvcliffError("\n".join([*problems, "Nothing was imported."]))
    return received


def _keep_original(folder: Path, file: Received, name: str) -> None:
    """A file with private data is shared redacted, and kept whole only where git ignores it."""
    if file.redacted is not None:
        write_once(folder / PRIVATE / ".gitignore", "*\n")
        write_atomic(folder / PRIVATE / name, file.content)
    write_atomic(folder / ORIGINALS / name, file.content if file.redacted is None else file.redacted)


def keep(folder: Path, file: Received, labels: Mapping[str, str]) -> Status:
    """The same rows are one import, however the file was saved, unless labels say that they differ."""
    rows = file.reading.claims
    for known in (each for each in read_imports(folder) if each.rows == rows):
        if labels.items() <= known.labels.items():
            return "known"
        if known.labels.items() <= labels.items():
            write_import(folder, known.model_copy(update={"labels": dict(labels)}))
            return "labelled"
    key = key_of([[row.model_dump(exclude_defaults=True) for row in rows], dict(labels)])
    stem, suffix = Path(file.name).stem, ".zip" if file.content.startswith(_ZIP) else Path(file.name).suffix
    name = f"{key}-{safe_name(stem)}{suffix if re.fullmatch(r'[.][A-Za-z0-9]{1,8}', suffix) else ''}"
    _keep_original(folder, file, name)
    stored = Import(
        id=key,
        name=file.name,
        kind=file.reading.kind,
        sha256=hashlib.sha256(file.content).hexdigest(),
        original=f"{ORIGINALS}/{name}",
        labels=dict(labels),
        rows=rows,
    )
    write_import(folder, stored)
    return "added"
