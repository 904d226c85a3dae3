"""Which model a check runs: one like the user's, in the form that the target loads."""

import json
from dataclasses import dataclass
from typing import Any

from kvcliff._util.hashing import key_of
from kvcliff.config.messages import suggestion
from kvcliff.config.models import Location, Model
from kvcliff.core.errors import KvcliffError
from kvcliff.models.forms.choice import bundle_for, delivered
from kvcliff.models.forms.converters import GGUF
from kvcliff.models.oracle.architecture import text_config
from kvcliff.models.pins.resolve import resolve
from kvcliff.models.synthetic.likeness import shape_like
from kvcliff.models.synthetic.rotary import factor_switch
from kvcliff.pipeline.lab import Lab


@dataclass(frozen=True)
class Subject:
    """A test model, or a twin that the oracle judges."""

    name: str  # in the table
    model: Model
    notes: tuple[str, ...] = ()


def subject_for(lab: Lab, target: str, model: str | None, capacity: int) -> Subject:
    """The model for capacities up to this one. `model` is a name in the config, a folder or a repository."""
    spec, keys = lab.config.models.get(model or ""), lab.config.targets[target]
    config = _config_of(lab, model) if model else None
    like = lab.model(model) if model and spec and spec.bundle else None
    bundle = bundle_for(keys, like)
    found = shape_like(config, capacity, gguf=bool(bundle and bundle.convert == GGUF))
    if found is None:
        raise KvcliffError(f"No test model can be built like {model}. Leave out --model.")
    shape, notes = found
    if model and config is None:
        notes.append(f"Model {model} has no `source`, so the test model is a plain Llama.")
    if shape.context and capacity > shape.context:
        raise KvcliffError(
            f"Capacity {capacity} is above the context of model {model}, {shape.context}. Lower it."
        )
    settings: dict[str, Any] = {"source": Location(test=shape), "precision": "fp16"}
    if spec and factor_switch(shape) and "rope_factors" in spec.model_fields_set:
        settings["rope_factors"] = spec.rope_factors
    ready = delivered(Model(**settings), keys, like)
    name = f"check-{shape.family}-{key_of(ready.model_dump(mode='json', exclude_unset=True))[:6]}"
    return Subject(name, ready, tuple(notes))


def context_of(lab: Lab, model: str | None) -> int | None:
    """How many positions the model has, if it says."""
    context = text_config((model and _config_of(lab, model)) or {}).get("max_position_embeddings")
    return context if isinstance(context, int) else None


def _config_of(lab: Lab, model: str) -> dict[str, Any] | None:
    """A model's config.json, without its weights."""
    path = lab.project.path(model)
    if spec := lab.config.models.get(model):
        source = spec.source
    elif (file := path if path.is_file() else path / "config.json").is_file():
        try:
            return dict(json.loads(file.read_bytes()))
        except (TypeError, ValueError):
            raise KvcliffError(f"{file} is not a model's config.json. Give --model its folder.") from None
    elif model.count("/") == 1 and model[0].isalnum() and not path.exists():
        source = Location(repo=model)
    else:
        raise KvcliffError(
            f"{model!r} is no model in the config, and no folder with a config.json. "
            f"{suggestion(model, lab.config.models)}"
        )
    if source is None:
        return None
    origin = resolve(lab.project, source, "source", online=True)
    if "config.json" not in origin.descriptors:
        raise KvcliffError(f"{origin.label} has no config.json. Point `source` at a Hugging Face model.")
    return origin.descriptors["config.json"]
