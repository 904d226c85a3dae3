"""The config keys of an `mlx` target."""

from typing import Annotated, Literal

from kvcliff.config.base import AnyCase, Program
from kvcliff.config.targets import TargetBase


class MlxTarget(TargetBase):
    """A Hugging Face checkpoint or an MLX folder in mlx-lm."""

    runner: Literal["mlx"]
    python: Program | None = None
    dtype: Annotated[Literal["fp32", "fp16", "bf16"] | None, AnyCase] = (
        None  # None: as the weights are stored
    )
    device: Annotated[Literal["cpu", "gpu"] | None, AnyCase] = None  # None: the GPU, if this build has one
