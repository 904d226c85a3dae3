"""What the search can ask a target to run, and how it reads what the attempts showed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

from kvcliff.analysis.investigate.causes import CAUSE
from kvcliff.analysis.investigate.posterior import Tally
from kvcliff.core.protocol import GpuUse
from kvcliff.core.records import Abilities, Settings
from kvcliff.core.settings import in_words

# `good` proves health and `bad` shows a fault; the rest is no evidence. `unbound`: it cannot run as
# asked. `lost`: refused, which may be for once. `unclear`: there was output, but it proves neither.
Outcome = Literal["good", "bad", "unbound", "lost", "unclear"]


@dataclass(frozen=True)
class Shape:
    """The shape of a model's key state, [layers, 1, kv_heads, n, head_dim], and so of its value state."""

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
    """One cell of the search: its settings, and which model it runs."""

    settings: Settings
    probe: Shape | None = None  # a generated model of this shape, in place of the one under study
    rebuilt: str | None = None  # the cause that its bundle is built without
    target: str | None = None  # another target than the one under study
    cut: int = 0  # only so many tokens of the prompt

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Kept, since every step of a search looks up every trial again."""
        return hash((self.settings, self.probe, self.rebuilt, self.target, self.cut))

    @property
    def is_plain(self) -> bool:
        """Whether it runs the very bundle under study."""
        return not (self.probe or self.rebuilt)

    def but(self, **changes: object) -> "Trial":
        """The same trial with these settings changed."""
        return replace(self, settings=self.settings.model_copy(update=changes))

    def __str__(self) -> str:
        cell = f"probe {self.probe} at {self.settings.capacity}" if self.probe else describe(self.settings)
        cell += f", prompt cut to {self.cut}" if self.cut else ""
        cell += f" on {self.target}" if self.target else ""
        return f"{cell} with {CAUSE[self.rebuilt].without}" if self.rebuilt else cell


@dataclass(frozen=True)
class Observation:
    """What one attempt of a trial showed."""

    outcome: Outcome
    verdict: str = ""
    remark: str = ""
    run_id: str = ""
    gpu: GpuUse | None = None
    died: bool = False  # it crashed or hung, and the user has not said that the fault shows so
    onset: int | None = None  # the first wrong token of the output, where the tokens show it
    flaky: bool = False  # the table calls its cell so, as it does where greedy outputs differ

    @property
    def was_cut_short(self) -> bool:
        """Whether it crashed or hung, whatever the user takes that to mean."""
        return self.died or self.verdict in ("crashed", "hung")


@dataclass(frozen=True)
class Experiment:
    """Run `trial` until it has been attempted this often."""

    trial: Trial
    attempts: int
    purpose: str


Observations = Mapping[Trial, Sequence[Observation]]  # oldest attempt first


def describe(settings: Settings) -> str:
    """A cell's settings in a few words, without those that are as usual."""
    parts = [
        f"{settings.strategy} {settings.capacity}",
        f"filled to {settings.fill}" if settings.fill else "",
        "evicted" if settings.compile_cache == "evicted" else "",
        f"sampled at {settings.temperature:g}" if settings.temperature else "",
        f"{settings.turns} turns" if settings.turns > 1 else "",
        f"{settings.ballast_mib} MiB of ballast" if settings.ballast_mib else "",
    ]
    worded = {
        "capacity",
        "tokens",
        "strategy",
        "fill",
        "compile_cache",
        "temperature",
        "turns",
        "ballast_mib",
    }
    others = (name for name in settings.model_dump(exclude_defaults=True) if name not in worded)
    return ", ".join(filter(None, [*parts, *(in_words(name, getattr(settings, name)) for name in others)]))


class Needed(Exception):
    """The search cannot go on until this experiment has run."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment


class Disagreement(Exception):
    """One trial has both passed and failed."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial


@lru_cache(maxsize=4096)
def _lacking(abilities: Abilities, trial: Trial) -> str | None:
    return abilities.lacking(trial.settings)


class EvidenceReader:
    """Answers the search's questions from the attempts so far, and raises `Needed` for more.

    It takes attempts oldest first and only as far as asked, so a search retraces its own steps.
    While `patience` is 0 the fault is taken to be repeatable, and a trial that is not raises `Disagreement`.
    After that one failure decides a trial, and it takes `patience` passes to clear one.
    """

    def __init__(self, evidence: Observations, budget: int, abilities: Abilities | None = None) -> None:
        self.evidence = evidence
        self.budget = budget  # only optional runs give way to it
        self.patience = 0
        self.purposes: dict[Trial, str] = {}
        self.results: dict[Trial, bool] = {}  # whether each decided trial fails
        self.reproducers: list[Trial] = []  # failing probes that show the model's own edge
        self.not_asked: dict[str, None] = {}  # what the runner does not declare, in order
        self._abilities = abilities or Abilities()
        self._used: dict[Trial, int] = {}

    @property
    def spare(self) -> int:
        return self.budget - self.runs

    @property
    def runs(self) -> int:
        """How many attempts the search has read."""
        return sum(self._used.values())

    def can_run(self, trial: Trial) -> bool:
        """Whether the runner declares all that the trial asks for."""
        return not _lacking(self._abilities, trial)

    def adopt(self, trials: Iterable[Trial], purpose: str) -> None:
        """Reads every attempt that these trials have, whoever asked for it."""
        for trial in trials:
            if attempts := self.evidence.get(trial):
                self.purposes.setdefault(trial, purpose)
                self._used[trial] = len(attempts)
                if any(tally := self.tally(trial)):
                    self.results[trial] = tally.failures > 0

    def tally(self, trial: Trial) -> Tally:
        """How often a trial has passed and failed, in the attempts that the search has read."""
        outcomes = [attempt.outcome for attempt in self.attempts(trial)[: self._used.get(trial, 0)]]
        return Tally(outcomes.count("good"), outcomes.count("bad"))

    def again(self, trial: Trial, purpose: str) -> Needed:
        """The call for one more attempt at a trial."""
        return Needed(Experiment(trial, len(self.attempts(trial)) + 1, purpose))

    def is_obstructed(self, trial: Trial) -> bool:
        """Whether so many of a trial's attempts gave no evidence that more are not worth their time."""
        decided = self.count(trial, "good") + self.count(trial, "bad")
        return len(self.attempts(trial)) - decided > decided // 2 + bool(self.count(trial, "lost"))

    def attempts(self, trial: Trial) -> Sequence[Observation]:
        """A trial's attempts, oldest first, as the search may use them."""
        if lacking := _lacking(self._abilities, trial):
            return [Observation("unbound", "not-run", f"the runner does not declare {lacking}")]
        attempts = self.evidence.get(trial, ())
        if excuse := trial.rebuilt and CAUSE[trial.rebuilt].may_crash:
            remark = f"it crashed or hung, which may be another fault: {excuse}"
            return [replace(a, outcome="unclear", remark=remark) if a.was_cut_short else a for a in attempts]
        return attempts

    def fails(self, trial: Trial, purpose: str, *, times: int = 1, retry: bool = True) -> bool | None:
        """Whether the trial fails, `times` times over; None if undecided. A refusal is tried again."""
        if lacking := _lacking(self._abilities, trial):
            self.not_asked[lacking] = None
            return None
        if self.patience:
            return self._ever_fails(trial, purpose)
        attempts = self.attempts(trial)
        seen: list[bool] = []
        for used, attempt in enumerate(attempts, 1):
            self.purposes.setdefault(trial, purpose)
            self._used[trial] = max(used, self._used.get(trial, 0))
            if attempt.outcome in ("good", "bad"):
                seen.append(attempt.outcome == "bad")
                if seen[-1] != seen[0]:
                    raise Disagreement(trial)
                self.results[trial] = seen[0]
                if len(seen) == times:
                    return seen[0]
        undecided = [each.outcome for each in attempts if each.outcome not in ("good", "bad")]
        if not undecided or (retry and undecided == ["lost"]):
            raise self.again(trial, purpose)
        return None

    def _ever_fails(self, trial: Trial, purpose: str) -> bool | None:
        self.adopt([trial], purpose)
        passes, failures = self.tally(trial)
        if failures or passes >= self.patience:
            return failures > 0
        if self.is_obstructed(trial):
            return None
        raise self.again(trial, purpose)

    def passes(self, trial: Trial, purpose: str, *, times: int = 1) -> bool:
        """Whether the trial is decided, `times` times over, and passes."""
        return self.fails(trial, purpose, times=times) is False

    def repeat_with_spare_runs(self, trials: Sequence[Trial], up_to: int) -> None:
        """Repeats the trials in turn, while the budget lasts."""
        for times in range(2, up_to + 1):
            for trial in trials:
                if self.spare > 0 and self._used[trial] < times:
                    self.fails(trial, "confirm the cause", times=times, retry=False)

    def check_agreement(self) -> None:
        """Raises `Disagreement` if a trial has both passed and failed, whoever ran it."""
        for trial in self.purposes:
            if self.count(trial, "good") and self.count(trial, "bad"):
                raise Disagreement(trial)

    def count(self, trial: Trial, outcome: str) -> int:
        """How many of a trial's attempts had this outcome."""
        return sum(attempt.outcome == outcome for attempt in self.attempts(trial))

    def only_died(self, trial: Trial) -> bool:
        """Whether every failure of a failing trial is a crash or a hang."""
        return all(attempt.died for attempt in self.attempts(trial) if attempt.outcome == "bad")

    def may_be_another_fault(self, trial: Trial, known: Trial) -> bool:
        """Whether `trial` only crashed or hung, where the fault of `known` shows in its output."""
        return self.only_died(trial) and not self.only_died(known)

    def remark(self, trial: Trial) -> str:
        """Why a trial decided nothing."""
        last = self.attempts(trial)[-1]
        return f"{trial} gave no evidence ({last.remark.rstrip('.')})"
