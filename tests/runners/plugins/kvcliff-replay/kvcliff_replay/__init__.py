"""A runner in a package of its own. It replays the tiny model's answers, and has the flaws it is told to."""

from kvcliff import RunnerSpec, TargetBase


class ReplayTarget(TargetBase):
    block: int = 64
    fault: str = ""


SPEC = RunnerSpec(module="kvcliff_replay.runner", config=ReplayTarget, bundles="checkpoint")
