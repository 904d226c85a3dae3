"""The prompt that goes with a probe model."""

from kvcliff.config.probe import ProbeShape
from kvcliff.errors import KvcliffError
from kvcliff.probes.vocabulary import START_ID, next_place

SHORTEST_PROMPT = 2  # so that the first answer already needs the cache


def probe_prompt(shape: ProbeShape, length: int = SHORTEST_PROMPT) -> list[int]:
    """`length` ids, or `SHORTEST_PROMPT` if that is more: the start token, then the model's own walk."""
    if length > shape.context:
        raise KvcliffError(
            f"A prompt of {length} tokens does not fit the probe's context of {shape.context}. "
            "Raise the probe's `context`."
        )
    ids = [START_ID]
    while len(ids) < max(length, SHORTEST_PROMPT):
        ids.append(next_place(ids[-1]))
    return ids
