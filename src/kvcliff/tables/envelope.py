"""The safe envelope: history + prompt + reply may take at most this many tokens."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from kvcliff.rows import Entry, Row, Table
from kvcliff.tables.builds import measured_by_build

Mode = frozenset[tuple[str, object]]
_MOSTLY = 7 / 8


def envelopes(table: Table) -> list[dict[str, Any]]:
    """One for each bundle, target, device and build that has measured rows, under each of its names."""
    found = []
    for build, entries in measured_by_build(table.entries).items():
        names = [name for name, bundle in table.bundles.items() if bundle == build.bundle_id]
        current = bool(names) and entries[0].row.current_build
        figures = envelope_of(entries)
        found += [
            {**build._asdict(), "model": name, "current": current, **figures}
            for name in names or [build.model]
        ]
    return found


def envelope_of(entries: Sequence[Entry]) -> dict[str, Any]:
    """Of one build's entries, with what its runner can do."""
    grows = any("growing" in each.case.abilities.strategies for each in entries if each.case)
    return envelope([each.row for each in entries], grows=grows)


def envelope(rows: Sequence[Row], *, grows: bool = True) -> dict[str, Any]:
    """Of one build's rows. `max_tokens` is None where no size is known to be safe."""
    counted = [row for row in rows if row.counts]
    passes = [row for row in counted if row.proves_health]
    limit = min((size for size, _ in limits(counted)), default=math.inf)
    below = [row for row in passes if _size(row) <= limit]
    # An app's growing cache binds the next doubling, so a fixed cache that passes at 1489 does
    # not make 1489 tokens safe.
    safe = [
        row
        for row in below
        if row.strategy == "growing" or row.dynamic_cache or not grows or _size(row).bit_count() == 1
    ]
    max_tokens = max(map(reach, safe), default=None)
    holding = [row for row in safe if (row.capacity or 0) >= (max_tokens or 0)]
    return {
        "max_tokens": max_tokens,
        "turns_tested": any(
            (row.turns or 1) > 1 and (row.strategy == "growing" or not grows) for row in holding
        ),
        "sampling_tested": any(row.temperature for row in holding),
        "largest_capacity": max((_size(row) for row in safe if not row.dynamic_cache), default=None),
        "longest_run": max(map(reach, below), default=None),
        "fails_above": None if limit == math.inf else limit,
        "dismissed": list(dict.fromkeys(row.dismissed for row in rows if row.dismissed)),
    }


def limits(rows: Sequence[Row]) -> Iterator[tuple[int, Row]]:
    """For each counted row that was capped, faulty or in doubt, the most tokens that it leaves possible."""
    for row in rows:
        if row.bound_capacity is not None and row.bound_capacity < (row.capacity or 0):
            yield row.bound_capacity, row
    passes = [row for row in rows if row.proves_health]
    doubtful = [row for row in rows if row.trusted_tokens is not None and not row.proves_health]
    blamed: list[Row] = []  # their capacity is to blame, and explains what fails in the same way above it
    for row in sorted(doubtful, key=lambda row: (fault_size(row), len(_mode(row)), position(row))):
        if row.dynamic_cache:
            yield _by_position(row, passes), row
        elif any(_mode(each) <= _mode(row) and position(each) <= position(row) for each in blamed):
            yield fault_size(row) - 1, row
        elif _smaller_caches_got_through(row, passes):
            blamed.append(row)
            yield fault_size(row) - 1, row
        else:
            yield min(fault_size(row) - 1, _by_position(row, passes)), row


def reach(row: Row) -> int:
    """How many positions its prompt and output filled."""
    filled = (row.prompt_tokens or 0) + (row.tokens_read or 0)
    return min(filled, row.bound_capacity or filled)


def position(row: Row) -> int:
    """Of the first token that cannot be trusted."""
    return (row.prompt_tokens or 0) + (row.trusted_tokens or 0)


def fault_size(row: Row) -> int:
    """The smallest cache, or with a dynamic one the fewest tokens, that this row speaks against."""
    return position(row) + 1 if row.dynamic_cache else min(filter(None, [row.bound_capacity, row.capacity]))


def _size(row: Row) -> int:
    return reach(row) if row.dynamic_cache else row.bound_capacity or 0


def _mode(row: Row) -> Mode:
    """What a fault may depend on, apart from sizes."""
    mode = {
        "strategy": row.strategy,
        "evicted": row.compile_cache == "evicted",
        "sampled": bool(row.temperature),
        "turns": (row.turns or 1) > 1,
        "engine": row.engine,
    }
    return frozenset((name, value) for name, value in mode.items() if value)


def _smaller_caches_got_through(failed: Row, passes: Sequence[Row]) -> bool:
    """In the same mode, they took as long a prompt, gave as long a reply and decoded at the same position."""
    size, mode, onset, at = fault_size(failed), _mode(failed), failed.trusted_tokens or 0, position(failed)
    alike = [row for row in passes if _size(row) < size and mode <= _mode(row)]
    return (
        any((row.prompt_tokens or 0) >= (failed.prompt_tokens or 0) for row in alike)
        and any((row.tokens_read or 0) > onset for row in alike)
        and (not onset or any((row.prompt_tokens or 0) <= at < reach(row) for row in alike))
    )


def _by_position(failed: Row, passes: Sequence[Row]) -> int:
    """A wrong first token may come from anywhere in the prompt, so only shorter prompts clear a part."""
    if failed.trusted_tokens:
        return position(failed)
    prompts = (reach(row) for row in passes if (row.prompt_tokens or 0) >= _MOSTLY * reach(row))
    return max((each for each in prompts if each <= position(failed)), default=0)
