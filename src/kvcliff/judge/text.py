"""Output that came as text. Its ids are ours and may not be the model's, so it is at best `plausible`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kvcliff.core.proof import Verdict
from kvcliff.core.records import Ids, ModelFacts
from kvcliff.judge import evidence, symptoms
from kvcliff.judge.degenerate import symptom_of_text
from kvcliff.judge.gaps import excess_gaps, window_sums
from kvcliff.judge.policy import Policy
from kvcliff.judge.sampling import COOL, SURELY_SALAD, unlikely_from
from kvcliff.models.oracle.data import Score

USUAL_TEMPERATURE = 1.0  # the most that an app is taken to use, where nobody says

_SEAM_TOKENS = 3  # a word that was spelt otherwise puts this many of our tokens out of step
_AFTER_A_SEAM = 0.7  # the oracle then reads other ids than the model did, which acts as this temperature
_GAP_AFTER_A_SEAM = 2.0
# A sampler may spell a word in an unlikely way, and no seam shows that. So one token counts for this many
# nats at most, and each is forgiven a little.
_MOST, _FORGIVEN = 4.0, 0.2
_CROWD = 5  # wrong tokens in one window of a greedy text; an edit or two leave fewer
_UNEXPECTED = 5.0  # logits, over three tokens
_LIKE_SALAD = 6.0
_SALAD = "hardly a word follows from those before it"
_SALAD_UP_TO = 1.2  # hotter than this, a healthy model writes salad


class Spelling(NamedTuple):
    """A text, and our encoding of it."""

    words: str
    ids: Ids
    rivals: Sequence[Ids]  # the other tokens that each of `ids` could have been


class TextFinding(NamedTuple):
    """The verdict on one text."""

    verdict: Verdict
    reason: str  # a clause
    onset: int | None = None
    symptom: str | None = None
    payouts: Sequence[evidence.Payouts] = ()


def examine_text(
    text: Spelling,
    score: Score,
    temperature: float | None,
    model: ModelFacts,
    policy: Policy,
) -> TextFinding:
    """`score` is that of the text's ids. `temperature` is None if unknown."""
    if temperature is None:
        as_greedy = examine_text(text, score, 0.0, model, policy)
        if as_greedy.verdict == "plausible":
            return as_greedy
        as_sample = examine_text(text, score, USUAL_TEMPERATURE, model, policy)
        if as_sample.verdict != "plausible":
            return as_sample
        reason = (
            f"from token {as_greedy.onset} it is not the model's greedy text, though a sampler could have "
            "drawn it; its temperature would decide"
        )
        return TextFinding("suspect", reason, as_greedy.onset)

    _, ids, rivals = text
    # At a seam the oracle's best token spells the text too, so the model may well have chosen it.
    seams = [at for at, best in enumerate(score.best_ids) if best in rivals[at]]
    excused = {at + step for at in seams for step in range(_SEAM_TOKENS)}
    judged_at = max(temperature, _AFTER_A_SEAM) if seams else temperature
    paid = [
        [min(each, 1.0 if at in excused else math.exp(_MOST)) * math.exp(-_FORGIVEN) for each in token]
        for at, token in enumerate(evidence.payouts(score, judged_at, model))
    ]
    unlikely = unlikely_from(ids, score, judged_at, model, policy, paid)
    doubted = symptoms.salad(score, _LIKE_SALAD) if temperature <= _SALAD_UP_TO else None
    salad = doubted and (doubted if temperature <= COOL else symptoms.salad(score, SURELY_SALAD))
    how = f"at temperature {temperature:g}" if temperature else "greedily"
    if salad:
        onset = salad.start if unlikely is None else min(salad.start, unlikely)
        return TextFinding("corrupt", f"from token {onset} {_SALAD}", onset, salad.symptom)
    if sign := _degenerate(text, score, model):
        onset = sign.start if unlikely is None else min(sign.start, unlikely)
        reason = f"from token {onset} it is plainly degenerate, where the oracle's text is not"
        return TextFinding("corrupt", reason, onset, sign.symptom)
    if unlikely is not None:
        return TextFinding(
            "corrupt", f"from token {unlikely} the text is too unlikely to have been written {how}", unlikely
        )
    strays = [] if temperature else _strays(score, seams, excused, model, policy)
    for first, last in zip(strays, strays[_CROWD - 1 :], strict=False):
        if last - first < policy.window_tokens:
            return TextFinding(
                "corrupt", f"from token {first} too many tokens are not the greedy ones", first
            )
    if len(score.gaps) < len(ids):
        reason = f"the oracle cannot read past token {len(score.gaps)}, the end of its context or vocabulary"
        return TextFinding("suspect", reason)
    if doubted:
        reason = f"from token {doubted.start} {_SALAD} for a while; a longer text would decide"
        return TextFinding("suspect", reason, doubted.start)
    if strays:
        stray = strays[0]
        reason = (
            f"token {stray} lies {score.gaps[stray]:.3g} below the oracle's best logit, which a fault "
            "or an edit of the text can cause; the token ids would decide"
        )
        return TextFinding("suspect", reason, stray)
    return TextFinding("plausible", f"the model could have written this text {how}", payouts=paid)


def _degenerate(text: Spelling, score: Score, model: ModelFacts) -> symptoms.Sign | None:
    """A row of one mark takes few tokens, and the oracle soon expects more. So only its start surprises."""
    sign = symptoms.repeated_id(text.ids[: len(score.gaps)], harmless=model.eos_ids)
    if sign and sum(score.gaps[sign.start : sign.start + _SEAM_TOKENS]) > _UNEXPECTED:
        return sign
    symptom = symptom_of_text(text.words)
    if symptom and max(window_sums(score.gaps, _SEAM_TOKENS)) > _UNEXPECTED:
        return symptoms.Sign(symptom, score.gaps.index(max(score.gaps)), len(text.ids))
    return None


def _strays(
    score: Score, seams: Sequence[int], excused: set[int], model: ModelFacts, policy: Policy
) -> list[int]:
    """The tokens that greedy decoding, rounding and another spelling cannot explain."""
    limit = policy.limits(model.precision).max_gap
    first_seam = min(seams, default=len(score.gaps))
    return [
        at
        for at, gap in enumerate(excess_gaps(score, model.precision))
        if at not in excused and gap > limit + _GAP_AFTER_A_SEAM * (at > first_seam)
    ]
