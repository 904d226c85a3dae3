"""What an investigation concludes."""

from dataclasses import dataclass, field
from typing import Literal

from kvcliff.analysis.investigate.causes import names_of
from kvcliff.analysis.investigate.evidence import Experiment, Trial
from kvcliff.analysis.investigate.question import Question

Cause = str  # a name in causes.py
GENERAL_CAUSES: tuple[Cause, ...] = names_of("size", "setting", "other")  # those that any model can have

CauseStatus = Literal["supported", "excluded", "open"]


@dataclass(frozen=True)
class CauseFinding:
    """What is known of one cause, why, and the trials that show it."""

    status: CauseStatus
    why: str
    trials: tuple[Trial, ...] = ()


Findings = dict[Cause, CauseFinding]

UNTRIED = CauseFinding("open", "No experiment separated it.")


def untried(question: Question) -> Findings:
    """Every cause that applies to the question, still open."""
    return dict.fromkeys([*GENERAL_CAUSES, *(each.cause for each in question.rebuilds)], UNTRIED)


@dataclass(frozen=True)
class Edge:
    """The closest passing and failing sizes."""

    last_good: int
    first_bad: int

    @property
    def exact(self) -> bool:
        return self.first_bad - self.last_good == 1


@dataclass
class Conclusion:
    """The edge and its causes, as far as the evidence goes. It is final when `next` is None."""

    question: Question  # with the axis and the conditions under which the fault showed
    last_good: int | None = None
    first_bad: int | None = None
    monotone: bool | None = None
    causes: Findings = field(default_factory=lambda: dict.fromkeys(GENERAL_CAUSES, UNTRIED))
    notes: list[str] = field(default_factory=list)
    trials: dict[Trial, str] = field(default_factory=dict)  # each with its purpose
    next: Experiment | None = None

    def named(self, status: CauseStatus) -> list[Cause]:
        """The causes that have this status."""
        return [cause for cause, finding in self.causes.items() if finding.status == status]
