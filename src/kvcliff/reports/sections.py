"""The tables that people read, in Markdown or a terminal. Each kind of evidence has its own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kvcliff.rows import Evidence, Row

_TITLES: dict[Evidence, str] = {
    "measured": "Measured by this pipeline",
    "planted": "Planted or simulated, not a finding",
    "imported": "Imported from others' logs, not measured here",
    "reported": "Reported in public, not measured here",
}
_USUAL = {
    "compile_cache": "warm",
    "temperature": 0,
    "fill": 0,
    "ballast_mib": 0,
    "engine": "pipelined",
    "turns": 1,
}


@dataclass(frozen=True)
class Section:
    title: str
    rows: list[Row]

    @property
    def counts(self) -> str:
        counted = Counter(row.verdict or "no verdict" for row in self.rows)
        return ", ".join(f"{count} {verdict}" for verdict, count in counted.most_common())


def sections(rows: Sequence[Row]) -> Iterator[Section]:
    """The current rows, then second-hand ones. Older builds stand in the CSV."""
    for evidence, title in _TITLES.items():
        first_hand = evidence in ("measured", "planted")
        shown = [row for row in rows if row.evidence == evidence and (row.current or not first_hand)]
        if shown:
            yield Section(title, shown)


def not_run(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.current and row.verdict == "not-run"]


def cache_words(row: Row) -> str:
    """The strategy, with each setting that is not the usual one."""
    unusual = [
        (name, getattr(row, name))
        for name, usual in _USUAL.items()
        if getattr(row, name) not in (usual, None)
    ]
    words = [value if isinstance(value, str) else f"{name} {value:g}" for name, value in unusual]
    return ", ".join([row.strategy or "?", *words])


def speed_words(row: Row) -> str:
    speed = "" if row.tokens_per_s is None else f"{row.tokens_per_s:.1f}"
    return f"{speed} impossible".strip() if row.impossible_speed else speed


def words(value: object) -> str:
    return "" if value is None else str(value)
