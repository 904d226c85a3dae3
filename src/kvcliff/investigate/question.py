"""What is being investigated, and what the model and the target make possible."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from kvcliff.investigate.trials import Shape, Trial
from kvcliff.records import Abilities, Settings

Axis = Literal["capacity", "fill"]


@dataclass(frozen=True)
class Rebuild:
    """How a cause that lies in the bundle can be tried."""

    cause: str
    absent: bool = False  # the bundle under study is without it already
    of_model: bool = True  # whether that bundle can be rebuilt without it
    of_probe: bool = True
    advice: str = ""  # for when it stays open


@dataclass(frozen=True, kw_only=True)
class Question:
    axis: Axis
    good: int
    bad: int
    base: Settings  # of every trial, apart from the axis
    prompt_tokens: int  # without `fill`
    context: int | None = None
    shape: Shape | None = None
    has_compile_cache: bool = True
    temperature: float = 0.7  # of the sampled trials
    may_change_axis: bool = False
    extra_runs: int = 0  # for more repeats and more sizes beyond the edge
    abilities: Abilities = field(default_factory=Abilities)  # the search asks for nothing else
    rebuilds: tuple[Rebuild, ...] = ()

    def at(self, size: int) -> Trial:
        return _along(self.base, self.axis, size)

    def probe_at(self, probe: Shape, capacity: int) -> Trial:
        return Trial(self.at(capacity).but(fill=0).settings, probe)

    def size_of(self, trial: Trial) -> int | None:
        """Where `trial` lies on the axis. None if it differs in anything else."""
        size = trial.settings.capacity if self.axis == "capacity" else trial.settings.fill
        return size if trial == self.at(size) else None

    def but(self, **changes: object) -> "Question":
        return replace(self, base=self.base.model_copy(update=changes))

    @property
    def dynamic(self) -> bool:
        return self.abilities.dynamic

    @property
    def possible_rebuilds(self) -> int:
        return sum(not each.absent and (each.of_model or each.of_probe) for each in self.rebuilds)

    @property
    def smallest(self) -> int:
        if self.axis == "fill":
            return self.prompt_tokens
        return max(self.prompt_tokens, self.base.fill) + self.base.tokens

    @property
    def largest(self) -> int:
        if self.axis == "fill":
            return self.base.capacity - self.base.tokens
        return self.context or 2 * self.bad


@lru_cache(maxsize=4096)  # every step of a search replays it from the start
def _along(base: Settings, axis: Axis, size: int) -> Trial:
    return Trial(base).but(**{axis: size})
