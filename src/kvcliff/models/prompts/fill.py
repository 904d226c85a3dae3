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
_QUESTION = "\nNow repeat the whole pass phrase from the start, which begins: violet anchor seven"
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


def fill_chat(
    ids: Sequence[int],
    after_user: int,
    length: int,
    encode: Callable[[str], list[int]],
    vocab_size: int | None,
) -> list[int]:
    """Lengthens the user's message, which the last `after_user` of `ids` follow, and asks for the phrase."""
    room, cut = length - len(ids), len(ids) - after_user
    words = _from_words(encode, vocab_size, (_CUE, _ANSWER, f" {_PADDING.strip()}", _QUESTION))
    if room <= 0 or not words:
        return [*fill_prompt(ids[:cut], length - after_user, None, vocab_size), *ids[cut:]]
    cue, answer, padding, question = words
    ending = question if room >= len(cue) + len(answer) + len(question) else []
    body = itertools.chain(cue + answer if ending else [], itertools.cycle(padding))
    return [*ids[:cut], *itertools.islice(body, room - len(ending)), *ending, *ids[cut:]]


def _from_words(
    encode: Callable[[str], list[int]] | None,
    vocab_size: int | None,
    texts: Sequence[str] = (_CUE, _ANSWER, _PADDING),
) -> list[list[int]] | None:
    """The ids of the cue, answer and padding. None if the tokenizer lacks them, as a toy model's does."""
    if encode is None:
        return None
    try:
        parts = [encode(text) for text in texts]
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
