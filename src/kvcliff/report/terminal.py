"""The table that a run ends with."""

from collections import Counter
from collections.abc import Sequence

from kvcliff.core.rows import Row, Table
from kvcliff.report.escape import for_terminal
from kvcliff.report.labels import cache_words, cell, counted, not_run, sections, speed_words, words

_MOST_ROWS = 40
_MOST_REASONS = 8
_HEADER = ("model", "target", "build", "prompt", "capacity", "cache", "tokens", "bound", "verdict", "tok/s")


def render(table: Table) -> str:
    rows = table.rows
    lines: list[str] = []
    for section in sections(rows):
        shown = section.rows
        if len(shown) > _MOST_ROWS:
            shown = sorted(shown, key=lambda row: row.proves_health)[:_MOST_ROWS]
        lines += [f"{section.title}: {section.counts}", *grid([_HEADER, *map(_cells, shown)])]
        if len(shown) < len(section.rows):
            lines.append(f"  ... and {len(section.rows) - len(shown)} more")
        failing = [row for row in shown if row.current and (row.dismissed or not row.proves_health)]
        lines += [
            f"  {row.model} on {row.target}, {row.capacity} {cache_words(row)}: {row.reason}"
            for row in failing[:_MOST_REASONS]
        ]
        lines.append("")
    if beyond := [row for row in rows if row.counts_today and row.shows_fault and not row.current]:
        first = min(beyond, key=lambda row: row.capacity or 0)
        lines.append(
            f"Outside the matrix, today's builds show a fault in {counted(len(beyond), 'cell')}, such as "
            f"{cell(first)} on {first.target}."
        )
    waiting = Counter(row.reason for row in not_run(rows))
    lines += [f"not-run ({count} cells): {reason}" for reason, count in waiting.most_common(_MOST_ROWS)]
    lines += [f"Warning: {warning}" for warning in table.warnings[:_MOST_REASONS]]
    return "\n".join(map(for_terminal, lines)).strip("\n")


def _cells(row: Row) -> list[str]:
    place = (row.model, row.target, row.build_name, row.prompt, row.capacity, cache_words(row), row.tokens)
    return [words(each) for each in (*place, row.bound_capacity, row.verdict, speed_words(row))]


def grid(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[for_terminal(text) for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
