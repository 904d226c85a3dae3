"""The runs that a correction must pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal, get_args

from kvcliff.errors import KvcliffError
from kvcliff.protocol import CompileCache, Strategy
from kvcliff.records import Settings

# `envelope` runs are no criterion. They measure the safe size, and they count if they fail.
Kind = Literal["greedy", "sampled", "long", "envelope"]

REPEATS = 2


@dataclass(frozen=True)
class Check:
    kind: Kind
    settings: Settings
    repeats: int = 1


@dataclass(frozen=True)
class Criteria:
    capacities: tuple[int, ...]
    long_tokens: int
    temperature: float
    tokens: int
    safe_capacity: int

    def checks(self, prompt_tokens: int, *, has_compile_cache: bool) -> list[Check]:
        """The quick ones first, and every warm run before the first eviction, which may cure a fault."""
        caches = get_args(CompileCache) if has_compile_cache else ("warm",)
        checks = [*self._envelope(prompt_tokens), *self._short(caches), self._long(prompt_tokens)]
        return sorted(checks, key=lambda check: check.settings.compile_cache == "evicted")

    def _short(self, caches: tuple[CompileCache, ...]) -> Iterator[Check]:
        for capacity, strategy, cache in product(self.capacities, get_args(Strategy), caches):
            greedy = Settings(capacity=capacity, tokens=self.tokens, strategy=strategy, compile_cache=cache)
            yield Check("greedy", greedy, REPEATS)
            yield Check("sampled", greedy.model_copy(update={"temperature": self.temperature}))

    def _long(self, prompt_tokens: int) -> Check:
        needs = prompt_tokens + self.long_tokens
        if needs > max(self.capacities):
            raise KvcliffError(
                f"The long run needs {needs} positions, more than any capacity of the gate. "
                "Add a larger --capacity, or lower --long-tokens."
            )
        capacity = min(each for each in self.capacities if each >= needs)
        return Check("long", Settings(capacity=capacity, tokens=self.long_tokens, strategy="growing"))

    def _envelope(self, prompt_tokens: int) -> Iterator[Check]:
        safe = [self.safe_capacity] if prompt_tokens + self.tokens <= self.safe_capacity else []
        for capacity in safe:
            yield Check("envelope", Settings(capacity=capacity, tokens=self.tokens))
            for temperature in (0.0, self.temperature):
                yield self._growing(capacity, temperature=temperature)
        for capacity in dict.fromkeys([*safe, *self.capacities]):
            yield self._growing(capacity, turns=2)

    def _growing(self, capacity: int, *, temperature: float = 0.0, turns: int = 1) -> Check:
        return Check(
            "envelope",
            Settings(
                capacity=capacity,
                tokens=self.tokens,
                strategy="growing",
                temperature=temperature,
                turns=turns,
            ),
        )
