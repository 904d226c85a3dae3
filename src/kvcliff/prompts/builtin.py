"""The prompt behind `{builtin: long}`. Its ids are part of run keys, so its text never changes.

Models copy with great confidence, and words in no natural order can be had only by looking back a
whole round. So the oracle's margins stay wide for as long as the list is repeated, and a run that
cannot read its cache goes wrong at once.
"""

_WORDS = (
    "river clock bread engine forest paper silver doctor window cloud horse market candle island "
    "music pocket garden hammer winter letter bridge coffee mirror soldier orange ladder planet "
    "button desert kitchen rabbit camera valley pencil storm bottle castle finger sugar train "
    "blanket ocean teacher needle mountain ticket honey wheel shadow farmer piano rocket cotton "
    "temple apple helmet library snake carpet moon basket village copper tiger"
)
_ROUNDS = 3

LONG_PROMPT = " ".join([_WORDS] * _ROUNDS + _WORDS.split()[:8])
