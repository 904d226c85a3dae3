"""Questions about the current build need a target that can say which build that is."""

from kvcliff.errors import KvcliffError, NotNow, NotSetUp
from kvcliff.lab import Lab
from kvcliff.planning.planner import unavailable
from kvcliff.running.probing import TargetState


def ready_target(lab: Lab, name: str) -> TargetState:
    state = lab.target(name)
    if state.status != "ready":
        raise {"not-now": NotNow, "not-set-up": NotSetUp}.get(state.status, KvcliffError)(
            unavailable(name, state)
        )
    return state
