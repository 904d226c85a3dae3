"""Lengthening a prompt so that the answer depends on its start.

The result is the prompt, a pass phrase, padding, and the first words of the pass phrase again. To
go on, the model must read the earliest positions of its cache. The ids are part of every run key,
so nothing here may ever change.
"""

import hashlib
import itertools
from collections.abc import Callable, Sequence

_CUE = "\nRemember the pass phrase: violet anchor seven"
_ANSWER = (
    " marble tiger window copper lantern orbit pepper canyon velvet hammer island cactus"
    " mirror falcon button winter garlic engine ribbon planet saddle thunder basket olive"
    " magnet pillow dragon tunnel lemon castle feather rocket.\n"
)
_PADDING = "The day goes on. People walk to work. Nothing new is said here. Then it starts over. "
_DRAWN_ANSWER = 32
_DRAWN_CUE = 6
_DRAWN_PADDING = 23


def fill_prompt(
    ids: Sequence[int], length: int, encode: Callable[[str], list[int]] | None, vocab_size: int | None
) -> list[int]:
    """Lengthens `ids` to exactly `length`. A prompt that is already so long is left as it is."""
    room = length - len(ids)
    if room <= 0:
        return list(ids)
    cue, answer, padding = _from_words(encode, vocab_size) or _from_vocabulary(
        vocab_size or max(ids, default=0) + 1
    )
    ending = cue[: room // 2]
    body = itertools.chain(cue, answer, itertools.cycle(padding))
    return [*ids, *itertools.islice(body, room - len(ending)), *ending]


def _from_words(encode: Callable[[str], list[int]] | None, vocab_size: int | None) -> list[list[int]] | None:
    """The cue, answer and padding as words. None if the tokenizer lacks them, as a toy model's does."""
    if encode is None:
        return None
    try:
        parts = [encode(text) for text in (_CUE, _ANSWER, _PADDING)]
    except Exception:  # with no unknown-word token, `tokenizers` raises a bare Exception
        return None
    if not all(parts) or len(set(parts[1])) < 16 or (vocab_size and max(map(max, parts)) >= vocab_size):
        return None
    return parts


def _from_vocabulary(vocab_size: int) -> list[list[int]]:
    """The cue, answer and padding as fixed pseudo-random ids, for when words cannot be used."""
    # Special tokens sit at either end of a vocabulary.
    pool = range(1000, 7000) if vocab_size >= 8192 else range(vocab_size // 8, vocab_size - vocab_size // 8)
    shuffled = itertools.cycle(sorted(pool, key=lambda token: hashlib.sha256(b"%d" % token).digest()))
    return [list(itertools.islice(shuffled, size)) for size in (_DRAWN_CUE, _DRAWN_ANSWER, _DRAWN_PADDING)]
