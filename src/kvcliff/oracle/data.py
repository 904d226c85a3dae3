"""What the oracle knows about a prompt, and about an output."""

from kvcliff.records import Frozen


class Reference(Frozen):
    """The first greedy fp32 tokens after a prompt."""

    token_ids: tuple[int, ...]
    margins: tuple[float, ...]  # top-1 minus top-2 probability at each step
    credit: str | None = None  # set for a published oracle, which cannot score other outputs


class Score(Frozen):
    """One output, teacher-forced through the oracle. Every field has one entry per token."""

    best_ids: tuple[int, ...]  # the oracle's choice, given the output so far
    gaps: tuple[float, ...]  # its best logit minus that of the token chosen
    margins: tuple[float, ...]  # top-1 minus top-2 probability
