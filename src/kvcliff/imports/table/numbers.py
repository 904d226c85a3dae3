"""Numbers as people and spreadsheets write them. A ValueError says why a value cannot be read."""

import re
from collections.abc import Iterable

_SPACED = re.compile(r"(?<=\d)[ '\u2019_](?=\d{3}(?!\d))")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a thousand and more, or one and a bit
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(?:\{mark}\d{{3}})+") for mark in ".,"}
_PLAIN = re.compile(r"\+?(?:\d{1,15}\.?\d*|\.\d+)(?:e[+-]?\d\d?)?", re.IGNORECASE)


def _mark_of(number: str) -> str | None:
    """The decimal mark, where the number itself shows it."""
    marks = re.findall("[.,]", number)
    if not marks or _EITHER.fullmatch(number):
        return None
    last = str(marks[-1])
    return last if marks.count(last) == 1 else ".,".replace(last, "")


def decimal_mark(values: Iterable[str]) -> str | None:
    """The mark that a table's other numbers agree on."""
    numbers = (number for value in values for number in re.findall(r"\d[\d.,]*\d", value))
    marks = set(map(_mark_of, numbers)) - {None}
    return marks.pop() if len(marks) == 1 else None


def amount(text: str, table_mark: str | None) -> float:
    text = _SPACED.sub("", text)
    if _EITHER.fullmatch(text) and not table_mark:
        whole, part = re.split("[.,]", text)
        raise ValueError(f"could be {whole}{part} or {whole}.{part}. Write {whole}{part} or {whole}.{part}0")
    mark = _mark_of(text) or table_mark or "."
    grouping = ".,".replace(mark, "")
    whole, _, part = text.partition(mark)
    if _GROUPED[grouping].fullmatch(whole):
        whole = whole.replace(grouping, "")
    plain = f"{whole}.{part}" if part else whole
    if not _PLAIN.fullmatch(plain):
        raise ValueError("is not a number of zero or more")
    return float(plain)


def count(text: str) -> int:
    """Nothing is counted in fractions, so 2,048 and 2.048 are both 2048."""
    if re.fullmatch(r"\d+ ?k", text, re.IGNORECASE):
        raise ValueError("could be a multiple of 1000 or of 1024. Write the whole number")
    value = amount(text, "," if "." in text else ".")
    if not value.is_integer():
        raise ValueError("is not a whole number")
    return int(value)
