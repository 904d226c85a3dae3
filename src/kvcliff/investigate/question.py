"""What is being investigated, and what the model and the target make possible."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from kvcliff.investigate.trials import Shape, Trial
from kvcliff.records import Settings

Axis = Literal["capacity", "fill"]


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
