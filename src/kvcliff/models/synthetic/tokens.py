"""A probe model's tokens: the 256 bytes in four banks of 64, a start and an end token, and its prompt.

The bank of a generated token says what the model found in its cache. Its place in the bank walks
a cycle through all 64 places.
"""

import string

from kvcliff.config.synthetic import SyntheticShape
from kvcliff.core.errors import KvcliffError

PLACE_BITS = 6
BANK_SIZE = 1 << PLACE_BITS
BYTE_TOKENS = 256
START_ID, END_ID = BYTE_TOKENS, BYTE_TOKENS + 1
START, END = "<s>", "</s>"
VOCAB_SIZE = BYTE_TOKENS + 2

# Bits of a token id. Neither is set while the cache is sound.
START_NOT_FOUND = BANK_SIZE
AVERAGE_IS_OFF = 2 * BANK_SIZE

_READABLE = (string.ascii_letters + string.digits + " .").encode()
BYTES_BY_ID = _READABLE + bytes(byte for byte in range(BYTE_TOKENS) if byte not in _READABLE)


def next_place(token_id: int) -> int:
    return (21 * token_id + 11) % BANK_SIZE  # full period, by the Hull-Dobell theorem


SHORTEST_PROMPT = 2  # so that the first answer already needs the cache


def probe_prompt(shape: SyntheticShape, length: int = SHORTEST_PROMPT) -> list[int]:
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
