"""What the charts against capacity share: a frame, scales and ticks, in SVG's units."""

import math
from collections.abc import Callable, Iterable, Sequence

from kvcliff.core.rows import Row

LEFT, RIGHT, TOP, BOTTOM = 62, 350, 12, 176

Scale = Callable[[float], int]
Ticks = list[tuple[int, str]]


def size_of(row: Row) -> int:
    """The capacity at which a row is drawn: the one bound, where that is known."""
    return row.bound_capacity or row.capacity or 0


def linear_scale(low: float, high: float, start: int, end: int) -> Scale:
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""
    return lambda value: round(start + (end - start) * (value - low) / (high - low))


def log_scale(low: float, high: float, start: int, end: int) -> Scale:
    """As `linear_scale`, but equal ratios take equal room."""
    place = linear_scale(math.log(low), math.log(high), start, end)
    return lambda value: place(math.log(value))


def ticks(values: Iterable[float], place: Scale, gap: int) -> Ticks:
    """Earlier values are preferred where labels would be closer than `gap`."""
    kept: Ticks = []
    for value in values:
        if all(abs(place(value) - other) >= gap for other, _ in kept):
            kept.append((place(value), f"{value:.8g}"))
    return sorted(kept)


def size_axis(sizes: Sequence[int]) -> tuple[Scale, Ticks]:
    """The horizontal axis for these capacities, labelled at powers of two where room is short."""
    place = log_scale(min(sizes) / 1.3, max(sizes) * 1.3, LEFT, RIGHT)
    powers_of_two_first = sorted(set(sizes), key=lambda size: (size.bit_count() > 1, size))
    return place, ticks(powers_of_two_first, place, 44)
