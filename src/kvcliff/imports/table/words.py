"""Verdicts as people word them. A ValueError says why a value cannot be read."""

import re
from typing import get_args

from kvcliff.judge.case import PASSING, Verdict

_SYNONYMS: dict[Verdict, str] = {
    "exact": r"token[- ]?exact|token[- ]for[- ]token|identical",
    "plausible": r"coherent|correct|clean|good|fine|ok(?:ay)?|pass(?:ed|es)?|works|healthy|sane|normal",
    "corrupt": r"corrupt(?:ed|ion)|garbage|garbled|gibberish|nonsense|degenerate|incoherent|junk"
    r"|(?:token )?soup",
    # These do not say how it failed: a crash, or mere rounding, would be worded the same.
    "suspect": r"mismatch|fail(?:ed|s|ure)?|bad|wrong|incorrect|broken|diverge[ds]",
    "crashed": r"crash(?:es)?|jetsam",
    "hung": r"hangs?|timeout|timed out",
    "not-run": r"not run|skipped|untested",
}
_WORDS = {
    verdict: re.compile(rf"\b(?:{_SYNONYMS.get(verdict, verdict)}|{verdict})\b")
    for verdict in get_args(Verdict)
}
_NEGATION = re.compile(r"\b(?:not|no|never|without)[ -](?!run\b)([\w-]+)")
_TICKS, _CROSSES = "✅✓✔", "❌✗✘"
CHOICES = "Write one of " + ", ".join(get_args(Verdict))


def _named(text: str) -> list[Verdict]:
    places = {verdict: match.start() for verdict, word in _WORDS.items() if (match := word.search(text))}
    return sorted(places, key=places.__getitem__)


def _negated(match: re.Match[str]) -> str:
    named = _named(match[1])
    return match[0] if not named else "wrong" if named[0] in PASSING else "fine"


def verdict_of(text: str) -> Verdict | None:
    """None unless the text starts with a verdict: a model's own output may use such words anywhere."""
    words = re.sub(r"^[\W_]+|^(?:\d+/\d+|output|still|all)\s+", "", _NEGATION.sub(_negated, text.lower()))
    if not words:
        mark = text[:1]
        return "plausible" if mark in _TICKS else "suspect" if mark in _CROSSES else None
    named = _named(words)
    if not named or not _WORDS[named[0]].match(words):
        return None
    if "capped" in named and set(named) <= {"capped", *PASSING}:
        return "capped"
    if len({each in PASSING for each in named}) == 2:
        raise ValueError(f"says both `{named[0]}` and `{named[-1]}`. {CHOICES}")
    if text.rstrip().endswith("?"):
        return "suspect"
    # "correct (token-exact)" and "FAIL: garbage" go on to say more.
    return next((each for each in named if each not in ("plausible", "suspect")), named[0])
