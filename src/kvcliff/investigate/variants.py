"""The config entries of bundles that are rebuilt to separate a cause, and which of them can be made."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from kvcliff.apple.aot import architecture_of
from kvcliff.config.models import AheadOfTime, Bundle, Model
from kvcliff.config.schema import Config
from kvcliff.investigate.ends import Subject
from kvcliff.investigate.question import Rebuild
from kvcliff.investigate.rivals import RIVAL, Rival, names_of
from kvcliff.lab import Lab
from kvcliff.planning.models import ResolvedModel

_LENGTH_KEYS = {"min_capacity", "max_capacity"}


@dataclass(frozen=True)
class Variants:
    config: Config
    name: str
    model: ResolvedModel
    target: str
    device_model: str

    def rebuilds(self) -> Iterator[Rebuild]:
        """These causes lie in a device's compiler and engine, which the CPU runtime lacks."""
        bundle = self.model.spec.bundle
        if not (self.model.is_core_ai and bundle) or self.config.targets[self.target].runner == "coreai-cpu":
            return
        # Of a copy, which leaves the form to be read again once a first run has fetched the bundle.
        shown = replace(self.model.ready).form.shown if self.model.ready else {}
        known = {**bundle.model_dump(exclude_unset=True), **shown}
        for rival in map(RIVAL.__getitem__, names_of("bundle")):
            absent = known.get(rival.key) == rival.value if rival.value else bool(known.get(rival.key))
            if rival.key == "aot":
                compiled = any(".aimodelc/" in name for name in self.model.recipe.origin.files)
                possible = self._ahead_of_time() is not None
                yield Rebuild(rival.name, absent or compiled, possible, possible, self._advice(rival))
            else:
                yield Rebuild(rival.name, absent, bool(bundle.export), True, self._advice(rival))

    def rebuilt(self, spec: Model, cause: str, capacity: int) -> Model:
        rival = RIVAL[cause]
        assert spec.bundle
        keys = spec.bundle.model_dump(exclude_unset=True)
        if rival.key == "fixed_capacity":
            keys = {key: value for key, value in keys.items() if key not in _LENGTH_KEYS}
        value = rival.value or (self._ahead_of_time() if rival.key == "aot" else capacity)
        return spec.model_copy(update={"bundle": Bundle.model_validate(keys | {rival.key: value})})

    def suffix(self, cause: str, capacity: int) -> str:
        """For the name of the rebuilt model."""
        rival = RIVAL[cause]
        value = capacity if rival.key == "fixed_capacity" else rival.value
        return "-".join(str(part) for part in (rival.key, value) if part)

    def _ahead_of_time(self) -> AheadOfTime | None:
        """As a variant in the config has it, or else for the phone that the target is."""
        architecture = architecture_of(self.device_model)
        platform = "iOS" if self.device_model.startswith(("iPhone", "iPad")) else "macOS"
        for spec in self.config.models.values():
            aot = spec.bundle.aot if spec.bundle and spec.variant_of == self.name else None
            # An asset for iOS can crash a Mac.
            if aot and aot.platform == platform and architecture in (None, aot.architecture):
                return aot
        # The engine asks for frequent reshapes when it compiles on the device; only the place may differ.
        return AheadOfTime(architecture=architecture, expect_frequent_reshapes=True) if architecture else None

    def _advice(self, rival: Rival) -> str:
        if rival.key == "aot":
            return (
                f"To try it, add a model with `variant_of: {self.name}` and `bundle: {{aot: {{architecture: "
                "NAME, platform: iOS or macOS}}` for this device. Then run this again, on a Mac "
                "with the Metal Toolchain."
            )
        return (
            "To try it, export the model's source with `bundle: {export: coreai, dtype: fp16}` and "
            f"investigate that model. If it fails too, the search changes its `{rival.key}`."
        )


def variants_of(lab: Lab, subject: Subject) -> Variants:
    identity = lab.target(subject.target).identity
    device_model = identity.device_model if identity else ""
    return Variants(lab.config, subject.model, lab.model(subject.model), subject.target, device_model)
