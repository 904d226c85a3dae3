"""The export options that give a graph of the same form as a ready-made bundle's."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvcliff._util.files import write_json
from kvcliff.config.export import ExportOptions
from kvcliff.core.project import Project
from kvcliff.models.pins.fetch import folder_if_here
from kvcliff.models.pins.origin import Origin

# What the exporter of apple/coreai-models makes for the GPU, before any compression.
APPLES_FORM = {
    "dtype": "fp16",
    "ops": "composite",
    "state_writes": "per-layer",
    "query": "dynamic",
    "weights": "native",
}


@dataclass(frozen=True)
class ReadyForm:
    """A ready-made bundle's form as export options. What it does not show is taken to be Apple's."""

    shown: dict[str, str]  # the options that the bundle itself gives away

    @property
    def assumed(self) -> dict[str, str]:
        return {key: value for key, value in APPLES_FORM.items() if key not in self.shown}

    @property
    def options(self) -> ExportOptions:
        return ExportOptions.model_validate(APPLES_FORM | self.shown)

    def __str__(self) -> str:
        parts = [("Read from the bundle", self.shown), ("Assumed, as Apple's exporter has it", self.assumed)]
        return " ".join(
            f"{basis}: {', '.join(f'`{key}: {value}`' for key, value in options.items())}."
            for basis, options in parts
            if options
        )


@dataclass(frozen=True)
class ReadyBundle:
    """A LanguageBundle that someone else exported. Nothing is downloaded to learn its form."""

    project: Project
    origin: Origin

    @property
    def form(self) -> ReadyForm:
        """It may show more once a first run has fetched the bundle."""
        return ReadyForm(_shown_by_metadata(self._metadata) | self._shown_by_asset())

    @property
    def _metadata(self) -> dict[str, Any]:
        return self.origin.descriptors["metadata.json"]

    def _shown_by_asset(self) -> dict[str, str]:
        """Kept, since it takes a pass over gigabytes, and the bundle may be deleted after its runs."""
        kept = self.project.work / "forms" / f"{self.origin.id}.json"
        with contextlib.suppress(OSError, ValueError):
            return ExportOptions.model_validate_json(kept.read_bytes()).model_dump(exclude_unset=True)
        folder = folder_if_here(self.project, self.origin)
        shown = _read_asset(folder / self._metadata["assets"]["main"]) if folder else {}
        if shown:
            write_json(kept, shown)
        return shown


def _shown_by_metadata(metadata: dict[str, Any]) -> dict[str, str]:
    shown = {}
    # Apple's presets have names such as 4bit, and the community's model zoo has int8hu.
    if bits := re.search(r"int([48])|\b([48])bit", str(metadata.get("compression"))):
        shown["weights"] = f"int{bits[1] or bits[2]}"
    if re.search(r"_s1(_|$)", metadata["name"]):  # the zoo's mark for input_ids of [1, 1]
        shown["query"] = "one"
    return shown


def _read_asset(asset: Path) -> dict[str, str]:
    """Empty where Core AI is not installed, or the asset is compiled or unreadable.

    A summary does not tell when the states are written.
    """
    try:
        from coreai.authoring import AIModelAsset

        summary = AIModelAsset.load(asset).summary()
        if summary is None:
            return {}
        token_ids, state = summary.function_inputs("main")[0][1], summary.function_states("main")[0][1]
    except (ImportError, LookupError, OSError, RuntimeError, ValueError):
        return {}
    stored = {name.lower().removeprefix("u") for name, _ in summary.storage_types}
    return {
        "dtype": "fp32" if "Float32" in state else "fp16",
        "ops": "composite" if "invoke" in dict(summary.operation_distribution) else "plain",
        "query": "dynamic" if "?" in token_ids else "one",
        "weights": next((kind for kind in ("int4", "int8") if kind in stored), "native"),
    }
