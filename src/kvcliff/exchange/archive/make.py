"""Writing an archive. The only weights that it may hold are a generated probe model's."""

import filecmp
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from kvcliff._util.files import listing, safe_name, staged_beside
from kvcliff._util.hashing import key_of
from kvcliff.config.load import load_config
from kvcliff.config.models import Model
from kvcliff.core.errors import KvcliffError
from kvcliff.exchange.archive import bug_report
from kvcliff.exchange.archive.bag import BadArchive, write_bag
from kvcliff.exchange.archive.selection import Selection
from kvcliff.exchange.archive.staging import Staging, put
from kvcliff.models.bundles import prepare
from kvcliff.models.resolve import resolve_model
from kvcliff.pipeline.padding import pad_for_apple
from kvcliff.report.diagnoses import models_of


def _probes(selection: Selection) -> dict[str, Model]:
    """The probe models of the config, and those that `kvcliff investigate` made."""
    models: dict[str, Model] = {}
    for path, diagnosis in selection.documents("diagnosis"):
        try:
            models |= {name: Model.model_validate(each) for name, each in models_of(diagnosis).items()}
        except (ValidationError, TypeError, ValueError):
            raise KvcliffError(f"{path} is damaged. Run `kvcliff investigate` again.") from None
    models |= pad_for_apple(selection.project, load_config(selection.project)).config.models
    return {
        name: model
        for name, model in models.items()
        if model.source and model.source.probe and not (model.bundle and model.bundle.location)
    }


def probe_files(selection: Selection, name: str) -> tuple[str, dict[str, Path]]:
    """Builds a probe model's bundle. Returns its folder in the bag, and its files by their names there."""
    probes = _probes(selection)
    if name not in probes:
        known = f"The probes are: {', '.join(probes)}." if probes else "`kvcliff investigate` makes them."
        raise KvcliffError(f"{name!r} is not a probe model, and an archive takes no other weights. {known}")
    model = resolve_model(selection.project, probes[name], online=False)
    folder, manifest = prepare(selection.project, model.recipe)
    place = f"probes/{model.facts.bundle_id}"
    return place, {f"{place}/{file}": folder / file for file in manifest.files}


def _replace(out: Path, payload: dict[str, Path]) -> None:
    """Writes the bag atomically. An equal file is left alone, so DVC need not hash it again."""
    try:
        with staged_beside(out) as staged:
            with staged.open("wb") as stream:
                write_bag(payload, stream)
            if not (out.is_file() and filecmp.cmp(staged, out, shallow=False)):
                staged.replace(out)
    except BadArchive as error:
        raise KvcliffError(
            f"{out} was not written: {error}. Archive one build, or a smaller probe model."
        ) from None


def make(selection: Selection, out: Path, probes: Sequence[str] = ()) -> None:
    """Writes a redacted archive of `selection` to `out`, with the weights of the probe models named."""
    if out.suffix.lower() != ".zip" or out.is_dir():  # so that a slip cannot overwrite a record
        raise KvcliffError(f"{out} is not the name of a zip file. Give one, such as `-o results.zip`.")
    weights = dict(probe_files(selection, name) for name in probes)
    with tempfile.TemporaryDirectory(prefix="kvcliff-archive-") as scratch:
        staging = Staging(selection, Path(scratch))
        table, root = staging.write(), staging.copy.root
        put(root / "bug-report.md", bug_report.render(table, staging.copy, list(weights)))
        payload = {name: root / name for name in listing(root)}
        _replace(out, payload | {name: path for files in weights.values() for name, path in files.items()})


def path_for_build(selection: Selection, os_build: str) -> Path:
    """Where one OS build's archive goes. A name that is unsafe in a path is simplified and hashed."""
    plain = re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,59}", os_build)
    name = os_build if plain else f"{safe_name(os_build)}-{key_of(os_build)[:6]}"
    return selection.project.results / "archives" / f"{name}.zip"
