"""What the search can ask a target to run, and what it learns from an attempt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kvcliff.investigate.rivals import RIVAL
from kvcliff.protocol import GpuUse
from kvcliff.records import Settings

# `good` proves health and `bad` shows a fault; the rest is no evidence. `unbound`: it cannot run as
# asked. `lost`: refused, which may be for once. `unclear`: there was output, but it proves neither.
Outcome = Literal["good", "bad", "unbound", "lost", "unclear"]


@dataclass(frozen=True)
class Shape:
    """Of the key state, [layers, 1, kv_heads, capacity, head_dim]. The value state is the same."""

    layers: int
    kv_heads: int
    head_dim: int
    element_bytes: int = 2

    @property
    def width(self) -> int:
        return self.kv_heads * self.head_dim

    @property
    def elements(self) -> int:
        """For one position."""
        return self.layers * self.width

    def __str__(self) -> str:
        return f"[{self.layers},1,{self.kv_heads},n,{self.head_dim}]"


@dataclass(frozen=True)
class Trial:
    settings: Settings
    probe: Shape | None = None  # a generated model of this shape, in place of the one under study
    rebuilt: str | None = None  # the cause that its bundle is built without

    @property
    def is_plain(self) -> bool:
        """Whether it runs the very bundle under study."""
        return not (self.probe or self.rebuilt)

    def but(self, **changes: object) -> "Trial":
        return replace(self, settings=self.settings.model_copy(update=changes))

    def __str__(self) -> str:
        cell = f"probe {self.probe} at {self.settings.capacity}" if self.probe else describe(self.settings)
        return f"{cell} with {RIVAL[self.rebuilt].without}" if self.rebuilt else cell


@dataclass(frozen=True)
class Attempt:
    outcome: Outcome
    verdict: str = ""
    remark: str = ""
    run_id: str = ""
    gpu: GpuUse | None = None
    died: bool = False  # it crashed or hung, and the user has not said that the fault shows so


@dataclass(frozen=True)
class Experiment:
    """Run `trial` until it has been attempted this often."""

    trial: Trial
    attempts: int
    purpose: str


Evidence = Mapping[Trial, Sequence[Attempt]]  # oldest attempt first


def describe(settings: Settings) -> str:
    parts = [
        f"{settings.strategy} {settings.capacity}",
        f"filled to {settings.fill}" if settings.fill else "",
        "evicted" if settings.compile_cache == "evicted" else "",
        f"sampled at {settings.temperature:g}" if settings.temperature else "",
        f"{settings.turns} turns" if settings.turns > 1 else "",
        f"{settings.ballast_mib} MiB of ballast" if settings.ballast_mib else "",
    ]
    return ", ".join(filter(None, parts))
