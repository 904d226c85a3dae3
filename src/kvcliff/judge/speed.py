"""Speeds that real decoding cannot reach: the sign that the device dropped work."""

from collections.abc import Sequence
from typing import NamedTuple

from kvcliff.judge.policy import Policy
from kvcliff.records import Record

_MOST_OUTLIERS = 2
_OUTVOTING = 8  # healthy runs for each outlier


class Pace(NamedTuple):
    """One run, among those of the same model on the same target and build."""

    tokens_per_s: float | None
    ceiling: float | None
    healthy: bool  # its output passed
    capacity: int | None = None


def ceiling(bandwidth_gb_s: float | None, bytes_per_token: float | None) -> float | None:
    """The most tokens a second that the memory can feed."""
    return bandwidth_gb_s * 1e9 / bytes_per_token if bandwidth_gb_s and bytes_per_token else None


def tokens_per_s(record: Record) -> float | None:
    """`decode_s` runs from the first token to the last."""
    steps, seconds = len(record.token_ids) - 1, record.decode_s or 0.0
    # A shorter time is no reading of any clock, and would overflow the rate.
    return steps / seconds if steps > 0 and seconds >= 1e-12 else None


def impossible_speeds(paces: Sequence[Pace], policy: Policy) -> list[bool]:
    """For each run: is it above its ceiling, or several times faster than the fastest healthy run?

    A smaller cache is honestly faster, so a healthy run is held only to those of smaller capacity. One or
    two of those that many healthy runs outpace were themselves slow, as a first run often is.
    """
    flags = [bool(p.tokens_per_s and p.ceiling and p.tokens_per_s > p.ceiling) for p in paces]
    timed = [(p.capacity or 0, p.tokens_per_s, at) for at, p in enumerate(paces) if p.tokens_per_s]
    healthy = sorted(run for run in timed if paces[run[2]].healthy)
    fastest = fastest_below = 0.0
    level = None
    for below, (capacity, rate, at) in enumerate(healthy):
        if capacity != level:
            outvoted = below <= _MOST_OUTLIERS and len(healthy) - below >= _OUTVOTING * below
            level, fastest_below = capacity, 0.0 if outvoted else fastest
        flags[at] |= 0 < fastest_below * policy.speed_factor < rate
        if not flags[at]:
            fastest = max(fastest, rate)
    for _, rate, at in timed:
        if not paces[at].healthy:
            flags[at] |= 0 < fastest * policy.speed_factor < rate
    return flags
