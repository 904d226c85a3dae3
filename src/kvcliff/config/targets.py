"""The `targets` section: keys that every target takes, and those of each runner."""

import shlex
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from kvcliff.config.apple import IosOptions, MacosOptions
from kvcliff.config.base import AnyCase, Line, Name, Program, Section


class TargetBase(Section):
    timeout_s: float = Field(default=1800, gt=0, le=7 * 86400)
    probe_timeout_s: float = Field(default=60, gt=0, le=86400)
    bandwidth_gb_s: float | None = Field(default=None, gt=0)
    required: bool = False
    label: Name | None = None  # what to call its build
    reference: Name | None = None
    planted: bool = False  # a control with a deliberate fault, which must not pass
    host: Line | None = None
    variant_of: Name | None = None
    resources: dict[Line, Line] = {}  # for a cluster executor, such as slurm_partition and gres


def _words(value: object) -> object:
    return shlex.split(value) if isinstance(value, str) else value


class CommandTarget(TargetBase):
    runner: Literal["command"]
    command: Annotated[list[str], BeforeValidator(_words), Field(min_length=1)]


class CoreAiCpuTarget(TargetBase):
    runner: Literal["coreai-cpu"]
    python: Program | None = None
    fault: Literal["scrambled-cache"] | None = None  # implies `planted`


class TorchTarget(TargetBase):
    runner: Literal["torch"]
    python: Program | None = None
    dtype: Annotated[Literal["fp32", "fp16", "bf16"], AnyCase] = "fp32"
    device: Line = "cpu"


class LlamaCppTarget(TargetBase):
    runner: Literal["llama-cpp"]
    server: Program = "llama-server"
    args: Annotated[list[str], BeforeValidator(_words)] = []


class IosTarget(TargetBase, IosOptions):
    runner: Literal["ios"]


class MacosTarget(TargetBase, MacosOptions):
    runner: Literal["macos"]


Target = Annotated[
    CommandTarget | CoreAiCpuTarget | TorchTarget | LlamaCppTarget | IosTarget | MacosTarget,
    Field(discriminator="runner"),
]
