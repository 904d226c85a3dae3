"""The shapes that broken output takes, most of which token ids alone show."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from kvcliff.judge.gaps import window_sums

REPEATED_ID = "one repeated id"
SOUP = "soup"
SALAD = "word salad"
LOOP = "a loop"
EARLY_END = "an early end"
LOSS = "loss"

_LONG_RUN = 12
_LONGEST_PERIOD = 32
_SOUP_TOKENS = 16


class Sign(NamedTuple):
    """A symptom, and the span of the output that shows it."""

    symptom: str
    start: int
    end: int


def repeated_id(ids: Sequence[int], start: int = 0, harmless: Sequence[int] = ()) -> Sign | None:
    """The first long run of one id. `harmless` ids may pad an output, but not be the whole of it."""
    at = start
    for token, run in itertools.groupby(ids[start:]):
        length = sum(1 for _ in run)
        if length >= _LONG_RUN and (at == 0 or token not in harmless):
            return Sign(REPEATED_ID, at, at + length)
        at += length
    return None


def loop(ids: Sequence[int], start: int = 0) -> Sign | None:
    """A phrase that fills the end of the output, three times or more. Healthy models do this too."""
    for period in range(2, min(_LONGEST_PERIOD, (len(ids) - start) // 3) + 1):
        at = len(ids) - period
        while at > start and ids[at - 1] == ids[at - 1 + period]:
            at -= 1
        if len(ids) - at >= max(3 * period, _LONG_RUN):
            return Sign(LOOP, at, len(ids))
    return None


def soup(
    ids: Sequence[int], vocab_size: int | None, prompt_ids: Sequence[int], start: int = 0
) -> Sign | None:
    """Ids strewn over the whole vocabulary.

    Subword vocabularies are ordered by frequency, so text keeps coming back to the low ids. Where
    the prompt does not, or the vocabulary is small, this says nothing.
    """
    if not vocab_size or vocab_size < 8192:
        return None
    if sum(token * 16 < vocab_size for token in prompt_ids) < 0.3 * max(len(prompt_ids), 1):
        return None
    common = window_sums([token * 16 < vocab_size for token in ids[start:]], _SOUP_TOKENS)
    for at, count in enumerate(common[_SOUP_TOKENS - 1 :], start):
        if count <= 2 and len({token * 8 // vocab_size for token in ids[at : at + _SOUP_TOKENS]}) >= 6:
            return Sign(SOUP, at, at + _SOUP_TOKENS)
    return None


def degenerate(
    ids: Sequence[int],
    vocab_size: int | None = None,
    prompt_ids: Sequence[int] = (),
    eos_ids: Sequence[int] = (),
    start: int = 0,
) -> Sign | None:
    """What speaks against an output that no oracle has scored. A loop alone does not."""
    return repeated_id(ids, start, eos_ids) or soup(ids, vocab_size, prompt_ids, start)
