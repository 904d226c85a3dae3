"""The prompt behind `{builtin: long}`. Its ids are part of run keys, so its text never changes.

Models copy and count with great confidence, so the oracle's margins stay wide for as long as the
lines go on. Words in no natural order can be had only from the cache, and the line numbers keep
the text from being a loop that a stuck model could follow.
"""

_WORDS = (
    "river clock bread engine forest paper silver doctor window cloud horse market candle island "
    "music pocket garden hammer winter letter bridge coffee mirror soldier orange ladder planet "
    "button desert kitchen rabbit camera valley pencil storm bottle castle finger sugar train "
    "blanket ocean teacher needle mountain ticket honey wheel"
)


def numbered_lines(count: int) -> str:
    """The first `count` lines of the text that the prompt starts, and that a healthy model continues."""
    return "".join(f"Line {number}: {_WORDS}.\n" for number in range(1, count + 1))


LONG_PROMPT = numbered_lines(3) + "Line 4: river clock bread engine forest paper silver doctor window"
