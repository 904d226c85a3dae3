"""What an investigation concludes."""

from dataclasses import dataclass, field
from typing import Literal

from kvcliff.investigate.question import Question
from kvcliff.investigate.rivals import names_of
from kvcliff.investigate.trials import Experiment, Trial

Cause = str  # a name in rivals.py
CAUSES: tuple[Cause, ...] = names_of("size", "setting", "other")  # those that any model can have

Status = Literal["supported", "excluded", "open"]


@dataclass(frozen=True)
class Finding:
    status: Status
    why: str
    trials: tuple[Trial, ...] = ()


Findings = dict[Cause, Finding]

UNTRIED = Finding("open", "No experiment separated it.")


def untried(question: Question) -> Findings:
    return dict.fromkeys([*CAUSES, *(each.cause for each in question.rebuilds)], UNTRIED)


@dataclass(frozen=True)
class Edge:
    last_good: int
    first_bad: int

    @property
    def exact(self) -> bool:
        return self.first_bad - self.last_good == 1


@dataclass
class Diagnosis:
    """As far as the evidence goes. It is final when `next` is None."""

    question: Question  # with the axis and the conditions under which the fault showed
    last_good: int | None = None
    first_bad: int | None = None
    monotone: bool | None = None
    causes: Findings = field(default_factory=lambda: dict.fromkeys(CAUSES, UNTRIED))
    notes: list[str] = field(default_factory=list)
    trials: dict[Trial, str] = field(default_factory=dict)  # each with its purpose
    next: Experiment | None = None

    def named(self, status: Status) -> list[Cause]:
        return [cause for cause, finding in self.causes.items() if finding.status == status]
