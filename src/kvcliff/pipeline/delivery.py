"""Gives each model of the matrix the bundle that its targets load, where the config names none."""

from collections.abc import Container

from kvcliff.config.models import Model
from kvcliff.config.schema import Config
from kvcliff.models.forms.choice import delivered
from kvcliff.pipeline.padding import split_block


def with_deliveries(config: Config) -> Config:
    """The config as it is planned.

    A model keeps its name if all its targets load one form. Otherwise each converted form is a variant.
    """
    models, matrix = dict(config.models), config.matrix
    for name, model in config.models.items():
        sent_to = {target for block in config.matrix if name in block.model for target in block.target}
        forms = _forms(model, config, sent_to or set(config.targets))
        if len(forms) == 1:
            models[name] = forms[0][0]
            continue
        for form, targets in forms:
            if form == model or not sent_to:
                continue
            alike = [other for other, _ in forms if _word(other) == _word(form)]
            variant = _unused(f"{name}-{_word(form) if len(alike) == 1 else min(targets)}", models)
            models[variant] = form.model_copy(update={"variant_of": name})
            matrix = [part for block in matrix for part in split_block(block, name, variant, targets)]
    return config.model_copy(update={"models": models, "matrix": matrix})


def named_form(config: Config, name: str, form: Model) -> tuple[str, Model]:
    """The planned model that is this form of model `name`, or else a new variant."""

    def bundle_of(model: Model) -> object:
        return model.bundle and model.bundle.model_dump(exclude={"pad"})  # which planning fills in

    for other, model in config.models.items():
        is_kin = name in (other, model.variant_of) and model.source == form.source
        if is_kin and bundle_of(model) == bundle_of(form) and other.startswith(name):
            return other, model
    return _unused(f"{name}-{_word(form)}", config.models), form.model_copy(update={"variant_of": name})


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "+"
    return name


def _forms(model: Model, config: Config, targets: set[str]) -> list[tuple[Model, set[str]]]:
    """Each form that the model takes, with the targets that load it."""
    by_target = {name: delivered(model, each) for name, each in config.targets.items() if name in targets}
    distinct = {form.model_dump_json(): form for form in by_target.values()}.values()
    return [(form, {name for name, each in by_target.items() if each == form}) for form in distinct]


def _word(model: Model) -> str | None:
    return (model.bundle.convert or model.bundle.export) if model.bundle else "folder"
