"""What Apple's engines on an iPhone or a Mac need of an export, settled before any device time."""

from typing import Any

from kvcliff.config.models import Model
from kvcliff.config.schema import Config
from kvcliff.models.export.architecture import read_architecture
from kvcliff.models.export.form import ROW_MULTIPLE, Form


def targets_with_engine(config: Config) -> set[str]:
    """The targets that run Apple's engines."""
    return {name for name, target in config.targets.items() if target.runner_spec.apple_engine}


def models_sent_to_engine(config: Config) -> set[str]:
    """The models that the matrix sends to one of those targets."""
    on_apple = targets_with_engine(config)
    return {name for block in config.matrix if on_apple.intersection(block.target) for name in block.model}


def fitted_to_engine(spec: Model) -> Model:
    """The model with `pad: true`, if it is an fp16 export that leaves `pad` open."""
    bundle = spec.bundle
    if not (bundle and bundle.export and bundle.dtype == "fp16" and bundle.pad is None):
        return spec
    return spec.model_copy(update={"bundle": bundle.model_copy(update={"pad": True})})


def engine_problem(spec: Model, hf_config: dict[str, Any]) -> str | None:
    """Why the engine would refuse this export or abort on it, with the remedy."""
    options = spec.bundle
    if not (options and options.export):
        return None
    if options.dtype != "fp16":
        return (
            "Both of Apple's engines take only fp16 logits. Give its `bundle` `dtype: fp16`, or add a "
            "variant that has it."
        )
    architecture = read_architecture(hf_config)
    if options.pad or not Form.of({"pad": True}).pads(architecture):
        return None
    return (
        f"Apple's engine needs rows of a multiple of {ROW_MULTIPLE} values, and this export has a vocabulary "
        f"of {architecture.vocab_size} and a head size of {architecture.head_dim}. Give its `bundle` "
        "`pad: true`, or use a variant that has it."
    )
