"""Speed against capacity, laid out for SVG. One chart for each model and target: a ceiling is theirs."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kvcliff.rows import Entry, Row
from kvcliff.secondhand import ClaimEntry

LEFT, RIGHT, TOP, BOTTOM = 46, 350, 12, 176


@dataclass(frozen=True)
class Point:
    cell: int
    row: Row
    x: int
    y: int
    y_top: int  # above `y` where only a range of speeds is known
    speed: str


@dataclass(frozen=True)
class Chart:
    row: Row
    points: list[Point]
    x_ticks: list[tuple[int, str]]
    y_ticks: list[tuple[int, str]]
    ceilings: list[tuple[int, str]]
    frame: tuple[int, int, int, int] = (LEFT, RIGHT, TOP, BOTTOM)


def _speeds(entry: Entry) -> tuple[float, float] | None:
    if entry.row.tokens_per_s:
        return entry.row.tokens_per_s, entry.row.tokens_per_s
    given = entry.claim.tokens_per_s_range if isinstance(entry, ClaimEntry) else None
    return given if given and given[0] > 0 else None


def _size(row: Row) -> int:
    return row.bound_capacity or row.capacity or 0


def _log_scale(low: float, high: float, start: int, end: int) -> Callable[[float], int]:
    first, span = math.log(low), math.log(high) - math.log(low)
    return lambda value: round(start + (end - start) * (math.log(value) - first) / span)


def _ticks(values: list[float], place: Callable[[float], int], gap: int) -> list[tuple[int, str]]:
    ticks: list[tuple[int, str]] = []
    for value in values:
        if not ticks or abs(place(value) - ticks[-1][0]) >= gap:
            ticks.append((place(value), f"{value:.8g}"))
    return ticks


def _drawable(speed: float) -> float:
    return min(max(speed, 1e-4), 1e7)


def _chart(members: list[tuple[int, Row, tuple[float, float]]]) -> Chart:
    sizes = sorted({_size(row) for _, row, _ in members})
    ceilings = sorted({row.ceiling_tokens_per_s for _, row, _ in members if row.ceiling_tokens_per_s})
    values = [_drawable(speed) for speed in [*ceilings, *(s for _, _, speeds in members for s in speeds)]]
    low, high = min(values) / 1.7, max(values) * 1.7
    x, y = _log_scale(sizes[0] / 1.3, sizes[-1] * 1.3, LEFT, RIGHT), _log_scale(low, high, BOTTOM, TOP)
    points = {}
    for cell, row, (slow, fast) in members:  # marks that would cover each other are drawn once
        shown = f"{slow:.4g}" if slow == fast else f"{slow:.4g} to {fast:.4g}"
        point = Point(cell, row, x(_size(row)), y(_drawable(slow)), y(_drawable(fast)), shown)
        points[point.x // 4, point.y // 4, row.evidence, row.verdict] = point
    steps = (1, 2, 5) if high > 8 * low else (1, 1.5, 2, 3, 4, 6, 8)
    rounds = [step * 10.0**power for power in range(-5, 8) for step in steps]
    return Chart(
        members[0][1],
        list(points.values()),
        _ticks(list(sizes), x, 44),
        _ticks([each for each in rounds if low <= each <= high], y, 20),
        [(y(_drawable(each)), f"{each:.3g}" if each < 1000 else f"{each:.0f}") for each in ceilings],
    )


def charts(entries: Sequence[Entry]) -> list[Chart]:
    groups = defaultdict(list)
    for cell, entry in enumerate(entries):
        if (speeds := _speeds(entry)) and _size(entry.row):
            groups[entry.row.model, entry.row.target].append((cell, entry.row, speeds))
    return [_chart(members) for members in groups.values()]
