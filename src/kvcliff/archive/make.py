"""Writing an archive."""

import filecmp
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from kvcliff.archive import bug_report
from kvcliff.archive.bag import BadArchive, write_bag
from kvcliff.archive.selection import Selection
from kvcliff.archive.staging import Staging, put
from kvcliff.errors import KvcliffError
from kvcliff.files import PARTIAL_SUFFIX, listing, safe_name
from kvcliff.hashing import key_of


def _replace(out: Path, payload: dict[str, Path]) -> None:
    """A kill leaves the old file or the new. An equal file is left alone, so DVC need not hash it again."""
    out.parent.mkdir(parents=True, exist_ok=True)
    staged = out.with_name(f".{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        with staged.open("wb") as stream:
            write_bag(payload, stream)
        if not (out.is_file() and filecmp.cmp(staged, out, shallow=False)):
            staged.replace(out)
    except BadArchive as error:
        raise KvcliffError(
            f"{out} was not written: {error}. Archive one build, or a smaller probe."
        ) from None
    finally:
        staged.unlink(missing_ok=True)


def make(selection: Selection, out: Path, probes: Sequence[str] = ()) -> None:
    if out.suffix.lower() != ".zip" or out.is_dir():  # so that a slip cannot overwrite a record
        raise KvcliffError(f"{out} is not the name of a zip file. Give one, such as `-o results.zip`.")
    weights = {}
    if probes:
        from kvcliff.archive.probe_files import probe_files

        weights = dict(probe_files(selection, name) for name in probes)
    with tempfile.TemporaryDirectory(prefix="kvcliff-archive-") as scratch:
        staging = Staging(selection, Path(scratch))
        table, root = staging.write(), staging.copy.root
        put(root / "bug-report.md", bug_report.render(table, staging.copy, list(weights)))
        payload = {name: root / name for name in listing(root)}
        _replace(out, payload | {name: path for files in weights.values() for name, path in files.items()})


def path_for_build(selection: Selection, os_build: str) -> Path:
    plain = re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,59}", os_build)
    name = os_build if plain else f"{safe_name(os_build)}-{key_of(os_build)[:6]}"
    return selection.project.results / "archives" / f"{name}.zip"
