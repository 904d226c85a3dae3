"""The one kind of weights that an archive may hold: a generated probe model."""

from pathlib import Path

from pydantic import ValidationError

from kvcliff.archive.selection import Selection
from kvcliff.config.load import load_config
from kvcliff.config.models import Model
from kvcliff.errors import KvcliffError
from kvcliff.planning.models import resolve_model
from kvcliff.reports.diagnoses import models_of
from kvcliff.running.bundles import prepare


def _probes(selection: Selection) -> dict[str, Model]:
    """Those of the config, and those that `kvcliff investigate` made."""
    models: dict[str, Model] = {}
    for path, diagnosis in selection.documents("diagnosis"):
        try:
            models |= {name: Model.model_validate(each) for name, each in models_of(diagnosis).items()}
        except (ValidationError, TypeError, ValueError):
            raise KvcliffError(f"{path} is damaged. Run `kvcliff investigate` again.") from None
    models |= load_config(selection.project).models
    return {
        name: model
        for name, model in models.items()
        if model.source and model.source.probe and not (model.bundle and model.bundle.location)
    }


def probe_files(selection: Selection, name: str) -> tuple[str, dict[str, Path]]:
    """The probe's folder in the bag, and its files by their names there: what a runner would load."""
    probes = _probes(selection)
    if name not in probes:
        known = f"The probes are: {', '.join(probes)}." if probes else "`kvcliff investigate` makes them."
        raise KvcliffError(f"{name!r} is not a probe model, and an archive takes no other weights. {known}")
    model = resolve_model(selection.project, probes[name], online=False)
    folder, manifest = prepare(selection.project, model.recipe)
    place = f"probes/{model.facts.bundle_id}"
    return place, {f"{place}/{file}": folder / file for file in manifest.files}
