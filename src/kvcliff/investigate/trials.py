"""What the search can ask a target to run, and what it learns from an attempt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from kvcliff.records import Settings

# Only `good` and `bad` are evidence. `unbound`: refused, or bound another size. `lost`: crashed
# or hung. `unclear`: there was output, but the judge could not decide.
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

    def but(self, **changes: object) -> "Trial":
        return Trial(self.settings.model_copy(update=changes), self.probe)

    def __str__(self) -> str:
        return f"probe {self.probe} at {self.settings.capacity}" if self.probe else describe(self.settings)


@dataclass(frozen=True)
class Attempt:
    outcome: Outcome
    verdict: str = ""
    remark: str = ""
    run_id: str = ""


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
