"""What is being investigated, with the options left out filled in from the config and the ledger. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

from kvcliff.analysis.investigate.evidence import Shape, Trial
from kvcliff.analysis.investigate.sizes import Multiples
from kvcliff.config.schema import Config
from kvcliff.core.errors import KvcliffError
from kvcliff.core.options import NO_OPTIONS, Options, OptionValue
from kvcliff.core.proof import NO_OUTPUT
from kvcliff.core.records import Abilities, Settings
from kvcliff.core.rows import Row

SearchAxis = Literal["capacity", "fill"]  # the axes of size
OPTION_AXIS = "options."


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
    """The range to search, the settings to search it under, and what the target can do."""

    axis: str  # a setting, `options.NAME` or `target`
    good: int  # these two, like every size of the search, are places in `values` where there are any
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
    values: Sequence[OptionValue] | None = None  # of an axis that is not its own numbers, good end first
    backwards: bool = False  # `values` are in the reverse of their own order
    multiples: Multiples | None = None  # once such a rule has been found
    confidence: float = 0.95
    reported: Settings | None = None  # the cell that failed in the ledger
    alternatives: tuple[Trial, ...] = ()  # the matrix's other options and targets, for when no size passes
    target: str | None = None  # these two as in every trial
    cut: int = 0

    def at(self, size: int) -> Trial:
        """The trial of the model itself at this size on the axis."""
        if size not in self._trials:
            trial = Trial(self.base, target=self.target, cut=self.cut)
            self._trials[size] = self.changed(trial, self.axis, self.value(size))
        return self._trials[size]

    @cached_property
    def _trials(self) -> dict[int, Trial]:
        """Kept, like the variants, since every step of a search replays it from the start."""
        return {}

    def value(self, size: int) -> OptionValue:
        """What a size stands for: itself, an option's value or a target's name."""
        return size if self.values is None else self.values[size]

    def changed(self, trial: Trial, name: str, value: OptionValue | None) -> Trial:
        """`trial` with one setting changed. A `fill` below the prompt's length cuts it. None unsets."""
        return _changed(trial, name, value, self.prompt_tokens)

    def along(self, axis: str, trial: Trial, good: int, bad: int) -> "Question":
        """The question of where `trial` starts to fail along another setting."""
        same: dict[str, Any] = {"base": trial.settings, "target": trial.target, "cut": trial.cut}
        return replace(self, axis=axis, good=good, bad=bad, values=None, multiples=None, **same)

    def prompt_length(self, trial: Trial) -> int:
        """How many tokens the trial's prompt has."""
        return max(trial.cut or self.prompt_tokens, trial.settings.fill)

    def probe_at(self, probe: Shape, capacity: int) -> Trial:
        """The trial of a probe model at this capacity, with its own prompt, filled as the model's is."""
        return Trial(self.at(capacity).settings, probe)

    def size_of(self, trial: Trial) -> int | None:
        """Where `trial` lies on the axis. None if it differs in anything else."""
        value = value_of(trial, self.axis)
        if self.values is not None:
            value = self.values.index(value) if value is not None and value in self.values else None
        return value if isinstance(value, int) and trial in {self.at(value)} else None

    def can_fail(self, size: int) -> bool:
        """Whether the fault can show at this size, as far as alignment goes."""
        return self.multiples is None or self.multiples.can_fail(size)

    def but(self, **changes: object) -> "Question":
        """The same question with these settings changed in every trial."""
        key = tuple(changes.items())
        if key not in self._variants:
            base = self.base.model_copy(update=changes)
            self._variants[key] = self if base == self.base else replace(self, base=base)
        return self._variants[key]

    @cached_property
    def _variants(self) -> dict[object, "Question"]:
        return {}

    @property
    def dynamic(self) -> bool:
        return self.abilities.dynamic

    @property
    def is_of_size(self) -> bool:
        return self.axis in ("capacity", "fill")

    @property
    def possible_rebuilds(self) -> int:
        return sum(not each.absent and (each.of_model or each.of_probe) for each in self.rebuilds)

    @property
    def smallest(self) -> int:
        if self.axis == "fill":
            return min(self.prompt_tokens, self.good)  # below the prompt's own length, it is cut
        if self.axis == "capacity":
            return max(self.cut or self.prompt_tokens, self.base.fill) + self.base.tokens
        return self.good if self.values is None else 0

    @property
    def largest(self) -> int:
        if self.axis == "fill":
            return self.base.capacity - self.base.tokens
        if self.axis == "capacity":
            return self.context or 2 * self.bad
        return self.bad if self.values is None else len(self.values) - 1


def value_of(trial: Trial, name: str) -> OptionValue | None:
    """A trial's value on an axis."""
    if name == "target":
        return trial.target
    if name.startswith(OPTION_AXIS):
        return trial.settings.options.get(name.removeprefix(OPTION_AXIS))
    value: OptionValue = getattr(trial.settings, name)
    return value or trial.cut if name == "fill" else value


@lru_cache(maxsize=4096, typed=True)
def _changed(trial: Trial, name: str, value: Any, prompt_tokens: int) -> Trial:
    if name == "target":
        return replace(trial, target=value)
    if name.startswith(OPTION_AXIS):
        options = {**trial.settings.options, name.removeprefix(OPTION_AXIS): value}
        return trial.but(options=Options({key: each for key, each in options.items() if each is not None}))
    if name == "fill":
        cut = value if value < prompt_tokens else 0
        return replace(trial.but(fill=0 if cut else value), cut=cut)
    return trial.but(**{name: value})


@dataclass(frozen=True)
class Subject:
    """The model, target and prompt under investigation, by their names in the config."""

    model: str
    target: str
    prompt: str


@dataclass(frozen=True)
class Ends:
    """The axis, and a passing and a failing size on it, from which the search starts."""

    axis: SearchAxis
    good: int
    bad: int
    like: Settings | None  # the cell that showed the fault, whose runs can be used again


def choose_subject(
    config: Config, rows: Sequence[Row], model: str | None, target: str | None, prompt: str | None
) -> Subject:
    """The subject that fails on a current build, or else the only one in the matrix or the config."""
    if model and target and prompt:
        return Subject(model, target, prompt)
    failing = [
        (Subject(str(row.model), str(row.target), str(row.prompt)), row.current)
        for row in failing_rows(rows)
        if row.model in config.models
        and row.prompt in config.prompts
        and (target or row.evidence == "measured")
    ]
    in_matrix = [Subject(cell.model, cell.target, cell.prompt) for cell in config.cells()]
    defined = [
        Subject(each_model, each_target, each_prompt)
        for each_model in ([model] if model else config.models)
        for each_target in ([target] if target else config.targets)
        for each_prompt in ([prompt] if prompt else list(config.prompts)[:1])
    ]
    fails_in_matrix = [each for each, current in failing if current]
    for candidates in (fails_in_matrix, [each for each, _ in failing], in_matrix, defined):
        fitting = [each for each in candidates if (model or each.model, target or each.target) == _pair(each)]
        pairs = dict.fromkeys(map(_pair, fitting))
        if len(pairs) > 1:
            listed = "; ".join(f"{each} on {where}" for each, where in list(pairs)[:8])
            raise KvcliffError(f"Choose what to investigate with --model and --target: {listed}.")
        if fitting:
            return replace(fitting[0], prompt=prompt or fitting[0].prompt)
    raise KvcliffError("There is nothing to investigate. Add a model, a target and a prompt to config.yaml.")


def choose_options(rows: Sequence[Row]) -> Options:
    """The one set of options that fails, or the empty set if it fails too; else the matrix's first."""
    failing = list(dict.fromkeys(row.option_set for row in rows if _fails(row)))
    if NO_OPTIONS in failing:
        return NO_OPTIONS
    if failing[1:]:
        raise KvcliffError(f"Choose what to investigate with --option: {'; '.join(map(str, failing[:8]))}.")
    return next(iter([*failing, *(row.option_set for row in rows if row.current)]), NO_OPTIONS)


def choose_ends(rows: Sequence[Row], axis: SearchAxis | None, good: int | None, bad: int | None) -> Ends:
    """The ends of the search, from the options or else from the subject's rows.

    The matrix's rows come first, so an investigation's own runs change nothing.
    """
    for pool in ([row for row in rows if row.current], rows):
        failing = failing_rows(pool)
        if good is not None and bad is not None:
            return Ends(axis or "capacity", good, bad, failing[0].settings if failing else None)
        for alike in (True, False):
            for row in failing:
                for each in (axis,) if axis else ("capacity", "fill"):
                    high = bad or _size(row, each)
                    low = good or _largest_pass(pool, row, each, below=high, alike=alike)
                    if low and low < high:
                        return Ends(each, low, high, row.settings)
        passing = [_size(row, axis or "capacity") for row in pool if _passes(row) and not failing]
        if bad and (low := max((size for size in passing if size < bad), default=0)):
            return Ends(axis or "capacity", low, bad, None)
    missing = "passing run below the failing one" if bad or any(map(_fails, rows)) else "failing run"
    raise KvcliffError(
        f"The ledger has no {missing} of this model and prompt on the target's current build. "
        "Run the matrix first, or give both --good and --bad."
    )


def _largest_pass(rows: Sequence[Row], failing: Row, axis: str, *, below: int, alike: bool) -> int:
    """With `alike`, only among cells that differ from `failing` in nothing but the axis."""
    wanted = failing.settings.model_dump(exclude={axis})
    sizes = [
        _size(row, axis)
        for row in rows
        if _passes(row) and (not alike or row.settings.model_dump(exclude={axis}) == wanted)
    ]
    return max((size for size in sizes if size < below), default=0)


def failing_rows(rows: Sequence[Row]) -> list[Row]:
    """The rows that show a fault on a current build, the clearest first."""
    return sorted(filter(_fails, rows), key=_clearest_failure_first)


def _fails(row: Row) -> bool:
    return row.current_build and row.shows_fault


def _passes(row: Row) -> bool:
    return row.current_build and row.proves_health


def _clearest_failure_first(row: Row) -> tuple[object, ...]:
    settings = row.settings
    silent = row.verdict in NO_OUTPUT
    return (
        not row.current,
        settings.ballast_mib,
        silent,
        settings.temperature,
        settings.capacity,
        settings.fill,
    )


def _size(row: Row, axis: str) -> int:
    return (row.capacity if axis == "capacity" else row.prompt_tokens) or 0


def _pair(subject: Subject) -> tuple[str, str]:
    return subject.model, subject.target
