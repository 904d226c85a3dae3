"""What the oracle knows about a prompt, and about an output."""

from kvcliff.records import Frozen


class Reference(Frozen):
    """The first greedy fp32 tokens after a prompt."""

    token_ids: tuple[int, ...]
    margins: tuple[float, ...]  # top-1 minus top-2 probability at each step
    credit: str | None = None  # set for a published oracle, which cannot score other outputs


class Score(Frozen):
    """One output, teacher-forced through the oracle. Every tuple has one entry per token.

    It stops early where the output leaves the model's vocabulary or context. Nothing in it depends
    on a cell's temperature or on the policy, so one score serves every cell with that output.
    """

    best_ids: tuple[int, ...]  # the oracle's choice, given the output so far
    gaps: tuple[float, ...]  # its best logit minus that of the token chosen
    margins: tuple[float, ...]  # top-1 minus top-2 probability
    peaks: tuple[float, ...] = ()  # the best logit
    spreads: tuple[float, ...] = ()  # the best logit minus the mean one
    doubts: tuple[float, ...] = ()  # -ln of the best token's probability
    surprises: tuple[float, ...] = ()  # -ln of the chance of drawing a token this unlikely, or more so
    next_id: int | None = None  # the oracle's choice after the last token
