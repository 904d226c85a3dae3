"""The whole config, with its prompts and its matrix."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from kvcliff.config import limits
from kvcliff.config.base import AnyCase, Name, OneOrMore, Positions, Section, TokenId
from kvcliff.config.models import Model
from kvcliff.config.reported import Report
from kvcliff.config.targets import Target
from kvcliff.core.protocol import CompileCache, Engine, Strategy
from kvcliff.core.records import Cell, Settings
from kvcliff.judge.policy import Policy

Some = Field(min_length=1)


class Prompt(Section):
    text: str | None = Field(default=None, min_length=1)
    ids: list[TokenId] | None = Field(default=None, min_length=1)
    builtin: Literal["long"] | None = None

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if [self.text, self.ids, self.builtin].count(None) != 2:
            raise ValueError("give exactly one of `text`, `ids` and `builtin`")
        return self


class Block(Section):
    """Every key takes one value or a list. The block stands for all their combinations."""

    model: Annotated[list[Name], OneOrMore, Some]
    target: Annotated[list[Name], OneOrMore, Some]
    prompt: Annotated[list[Name], OneOrMore, Some]
    capacity: Annotated[list[Positions], OneOrMore, Some]
    strategy: Annotated[list[Annotated[Strategy, AnyCase]], OneOrMore, Some] = ["fixed"]
    compile_cache: Annotated[list[Annotated[CompileCache, AnyCase]], OneOrMore, Some] = ["warm"]
    tokens: Annotated[list[Positions], OneOrMore, Some] = [24]
    fill: Annotated[list[Annotated[int, Field(ge=0, le=limits.CAPACITY)]], OneOrMore, Some] = [0]
    temperature: Annotated[list[Annotated[float, Field(ge=0, le=100)]], OneOrMore, Some] = [0.0]
    ballast_mib: Annotated[list[Annotated[int, Field(ge=0, le=1 << 22)]], OneOrMore, Some] = [0]
    engine: Annotated[list[Annotated[Engine, AnyCase]], OneOrMore, Some] = ["pipelined"]
    turns: Annotated[list[Positions], OneOrMore, Some] = [1]
    repeats: Annotated[list[Annotated[int, Field(ge=1, le=limits.REPEATS)]], OneOrMore, Some] = [1]

    @property
    def runs(self) -> int:
        axes = (getattr(self, name) for name in Block.model_fields if name != "repeats")
        return math.prod(map(len, axes)) * max(self.repeats)

    def cells(self) -> Iterator[Cell]:
        names = list(Settings.model_fields)
        combinations = itertools.product(*(getattr(self, name) for name in names))
        settings = [Settings(**dict(zip(names, values, strict=True))) for values in combinations]
        for model, target, prompt, each in itertools.product(self.model, self.target, self.prompt, settings):
            yield Cell(model=model, target=target, prompt=prompt, settings=each, repeats=max(self.repeats))


class Config(Section):
    models: dict[Name, Model]
    prompts: dict[Name, Prompt]
    targets: dict[Name, Target]
    matrix: Annotated[list[Block], OneOrMore]
    reported: Annotated[list[Report], OneOrMore] = []
    judge: Policy = Policy()
    oracle_resources: dict[Name, Name] = {}  # for a cluster executor, such as mem_mb

    def cells(self) -> list[Cell]:
        """The matrix. A cell that several blocks name stands once, with their most repeats."""
        merged: dict[tuple[str, str, str, Settings], Cell] = {}
        for block in self.matrix:
            for cell in block.cells():
                place = (cell.model, cell.target, cell.prompt, cell.settings)
                known = merged.setdefault(place, cell)
                if cell.repeats > known.repeats:
                    merged[place] = cell
        return list(merged.values())
