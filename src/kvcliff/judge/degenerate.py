"""Output that is plainly broken, told without an oracle.

Healthy small models loop over whole sentences, so a loop counts only when its unit is a word or less.
"""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

_LOOKED_AT = 20_000  # characters
_REPEATS = 12
_ENDING = 40  # characters
_MARK = r"['\"`!?\u2018\u2019\u201c\u201d]"
_STUTTER = re.compile(rf"(\s?\S{{1,24}}?\s?)\1{{{_REPEATS - 1},}}")
_RULE = re.compile(r"^[ \t|:+]*[-=_*#~─━][-=_*#~─━ \t|:+]*$", re.MULTILINE)
_ONE_WRITING_SYSTEM = {"HIRAGANA": "CJK", "KATAKANA": "CJK", "KATAKANA-HIRAGANA": "CJK", "IDEOGRAPHIC": "CJK"}


def _script(letter: str) -> str:
    name = unicodedata.name(unicodedata.normalize("NFKC", letter)[0], "").partition(" ")[0]
    return _ONE_WRITING_SYSTEM.get(name, name)


def _is_soup(text: str) -> bool:
    """Many scripts that change every few letters. A list of translations changes once a line or word."""
    words = [[_script(each) for each in word] for word in re.findall(r"[^\W\d_]+", text)]
    scripts = {script for word in words for script in word}
    inside_words = sum(a != b for word in words for a, b in itertools.pairwise(word))
    return len(scripts) >= 4 and inside_words >= 4 and inside_words * 25 >= sum(map(len, words))


def _ends_in_marks(text: str) -> bool:
    """Words that give way to quotes or exclamation marks, as when the logits are left unwritten."""
    packed = re.sub(r"\s|(?m:^```\w*$)", "", text)
    if not re.search(rf"{_MARK}{{7}}", packed):  # six are an empty docstring
        return False
    end = packed[-_ENDING:]
    return len(re.findall(_MARK, end)) > 0.4 * len(end)


def symptom_of_text(text: str) -> str | None:
    """How a text is plainly degenerate, if it is."""
    text = text[:_LOOKED_AT].strip()
    prose = _RULE.sub("", text)
    if not re.search(r"\w", prose):  # a ruled line is layout only beside something else
        prose = text
    prose = re.sub(r"\s+", " ", prose)
    if sum(len(match[0]) for match in _STUTTER.finditer(prose)) > 0.6 * len(prose):
        return "one piece repeated"
    if _ends_in_marks(text):
        return "stray marks in place of words"
    if (broken := text.count("\ufffd")) >= 8 and broken > 0.2 * len(text):
        return "broken characters"
    return "a soup of scripts" if _is_soup(text) else None


def symptom_of_ids(token_ids: Sequence[int]) -> str | None:
    """How a list of token ids is plainly degenerate, if it is."""
    most = max(Counter(token_ids).values(), default=0)
    return "one repeated id" if most >= _REPEATS and most >= 0.8 * len(token_ids) else None
