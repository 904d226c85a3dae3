"""The safe envelope: history + prompt + reply may take at most this many tokens."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from kvcliff.judge.case import NO_OUTPUT, PASSING
from kvcliff.rows import Row, Table
from kvcliff.tables.builds import measured_by_build


def envelopes(table: Table) -> list[dict[str, Any]]:
    """One for each model, target, device and build that has measured rows."""
    return [
        {
            **build._asdict(),
            "current": any(entry.row.current_build for entry in entries),
            **envelope([entry.row for entry in entries]),
        }
        for build, entries in measured_by_build(table.entries).items()
    ]


def envelope(rows: Sequence[Row]) -> dict[str, Any]:
    """Of one build's measured rows. `max_tokens` is None where no size is known to be safe."""
    passes = [row for row in rows if _passes(row)]
    limit = min(_limits(rows, passes), default=math.inf)
    below = [row for row in passes if _bound(row) <= limit]
    # An app's growing cache binds the next doubling, so a fixed cache that passes at 1489 does
    # not make 1489 tokens safe.
    safe = [row for row in below if row.strategy == "growing" or _bound(row).bit_count() == 1]
    max_tokens = max(map(_bound, safe), default=None)
    return {
        "max_tokens": max_tokens,
        "turns_tested": any(_bound(row) == max_tokens and _grew_between_turns(row) for row in safe),
        "longest_run": max(map(_reach, below), default=None),
        "fails_above": None if limit == math.inf else limit,
    }


def _limits(rows: Sequence[Row], passes: Sequence[Row]) -> Iterator[int]:
    """For each row that did not pass, the most tokens that it leaves possible."""
    yield from (row.bound_capacity for row in rows if row.verdict == "capped" and row.bound_capacity)
    reach: dict[int, int] = {}
    for row in passes:
        reach[_bound(row)] = max(reach.get(_bound(row), 0), _reach(row))
    broken_from = math.inf
    for row in sorted(filter(_fails, rows), key=lambda row: (_bound(row), _onset(row))):
        size, onset = _bound(row), _onset(row)
        if any(smaller < size and onset < end for smaller, end in reach.items()):
            broken_from = min(broken_from, size)  # a smaller cache got past the same position
        # Otherwise the position may be to blame, whatever the capacity.
        yield size - 1 if size >= broken_from else min(size - 1, onset)


def _passes(row: Row) -> bool:
    return row.verdict in PASSING and bool(row.bound_capacity) and not row.impossible_speed


def _fails(row: Row) -> bool:
    if row.verdict in NO_OUTPUT:  # ballast may kill a run on purpose, and a refusal tests nothing
        return row.verdict in ("crashed", "hung") and not row.ballast_mib
    return row.verdict in ("corrupt", "flaky", "suspect", "truncated") or row.impossible_speed


def _grew_between_turns(row: Row) -> bool:
    """A run is only `plausible` if its runner did not confirm the turns."""
    return row.strategy == "growing" and (row.turns or 1) > 1 and row.verdict in ("exact", "drift")


def _bound(row: Row) -> int:
    return row.bound_capacity or row.capacity or 0


def _reach(row: Row) -> int:
    return (row.prompt_tokens or 0) + (row.tokens_read or 0)


def _onset(row: Row) -> int:
    """The position of the first token that cannot be trusted."""
    known = (row.onset, row.first_divergence, row.tokens_read if row.verdict == "truncated" else 0)
    return (row.prompt_tokens or 0) + next((at for at in known if at is not None), 0)
