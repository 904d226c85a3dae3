"""Reads the rows of one table. What a cell says beyond its value goes into the row's note."""

import re
from dataclasses import dataclass, field
from typing import Any

from kvcliff.imports.degenerate import symptom_of_text
from kvcliff.imports.reading import Reading, Unreadable, claim, quoted
from kvcliff.imports.table import numbers, words
from kvcliff.imports.table.grid import Grid
from kvcliff.imports.table.headers import meaning
from kvcliff.secondhand.store import ImportedClaim

_UNKNOWN = re.compile(
    r"[-\u2013\u2014?]*|#?n/?a|n\.a\.|nan|null|none|unknown|tbd|not (?:given|known|recorded|measured)", re.I
)
_DITTO = re.compile(r'same(?: as above)?|ditto|["〃″]', re.I)
_LIMIT = re.compile(r"[<>≤≥]|at (?:most|least)|up to", re.I)
_UNIT = re.compile(r" ?(tok(?:ens?)?(?:/s(?:ec)?)?|t/s|tps|ms|s|secs?|seconds?)$", re.I)
_COUNTS = ("capacity", "bound_capacity", "tokens", "prompt_tokens", "first_divergence")
_AMOUNTS = ("tokens_per_s", "ttft_s", "temperature")
_KEYWORDS = {
    "strategy": {"grow": "growing", "fixed": "fixed", "static": "fixed"},
    "compile_cache": {"warm": "warm", "evict": "evicted", "cold": "evicted", "clear": "evicted"},
    "engine": {"pipelined": "pipelined", "sequential": "sequential"},
}


def _columns(grid: Grid) -> dict[str, int]:
    meanings = [meaning(heading) for heading in grid.header]
    columns: dict[str, int] = {}
    for index, name in enumerate(meanings):
        if name == "cache":
            sized = any(cells[index][:1].isdigit() for _, cells in grid.rows)
            name = "capacity" if sized else "compile_cache" if "strategy" in meanings else "strategy"
        elif name == "device" and "target" in meanings:
            name = None if "device_model" in meanings else "device_model"
        elif name == "note":  # there may be several
            name = f"note {index:03}"
        if name and columns.setdefault(name, index) != index:
            both = " and ".join(quoted(grid.header[each]) for each in (columns[name], index))
            raise Unreadable(f"the columns {both} both mean `{name}`. Remove or rename one", grid.line)
    return columns


@dataclass
class _Row:
    mark: str | None  # the table's decimal mark
    has_verdict_column: bool
    values: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def read(self, name: str, heading: str, cell: str) -> None:
        if name in _COUNTS or name in _AMOUNTS:
            understood = self._number(name, heading, cell)
        elif name in _KEYWORDS:
            understood = self._keyword(name, cell)
        elif name in ("verdict", "output"):
            understood = self._outcome(name, cell)
        else:
            understood = self._other(name, cell)
        if not understood:
            self.notes.append(f"{heading}: {cell}")

    def _number(self, name: str, heading: str, cell: str) -> bool:
        if name == "temperature":
            if re.match(r"greedy|argmax", cell, re.I):
                self.values[name] = 0
                return True
            cell = re.sub(r"^(?:sampl\w+|temp(?:erature)?|t\b|[ ,=:@(])+|\)$", "", cell, flags=re.I)
        if not cell or _LIMIT.match(cell):
            return False
        bare = re.sub(r"^[~≈'] ?|(?<=\S) ?\(.*|[*†]+$| impossible$", "", cell)
        unit = _UNIT.search(bare)
        parts = re.split(r"(?<=\d) ?(?:[-\u2013\u2014]|to) ?(?=\d)", _UNIT.sub("", bare), maxsplit=1)
        read = [numbers.count(p) if name in _COUNTS else numbers.amount(p, self.mark) for p in parts]
        if len(read) == 2:
            if name == "tokens_per_s":
                self.values["tokens_per_s_range"] = sorted(read)
            return name == "tokens_per_s"
        in_ms = name == "ttft_s" and re.search(r"ms\W*$", unit[1] if unit else heading, re.I)
        self.values[name] = read[0] / 1000 if in_ms else read[0]
        return bare == cell.lstrip("'")

    def _keyword(self, name: str, cell: str) -> bool:
        found = {value for word, value in _KEYWORDS[name].items() if word in cell.lower()}
        if len(found) > 1 or not (found or re.search(r"auto|default|dynamic|chunked|shape", cell, re.I)):
            raise ValueError(f"is not one of {', '.join(sorted(set(_KEYWORDS[name].values())))}")
        if found:
            self.values[name] = found.pop()
        if name == "strategy" and re.search(r"(?<!not )evict", cell, re.I):
            self.values.setdefault("compile_cache", "evicted")
        return name in self.values and " " not in cell

    def _outcome(self, name: str, cell: str) -> bool:
        if name == "output" and (symptom := symptom_of_text(cell)):
            self.values |= {"text": cell, "symptom": symptom}
        elif name == "output" and self.has_verdict_column:
            self.values["text"] = cell
        elif verdict := words.verdict_of(cell):
            self.values["verdict"] = verdict
            if verdict == "corrupt" and re.search(r"from (?:the )?(?:first token|start)", cell, re.I):
                self.values.setdefault("first_divergence", 0)
            self.notes.insert(0, verdict if cell.lower() == verdict else cell)
        else:
            raise ValueError(f"is not a verdict. {words.CHOICES}")
        return True

    def _other(self, name: str, cell: str) -> bool:
        if name.startswith("note"):
            self.notes.append(cell)
        elif name == "evidence":  # a simulation stays one; someone else's measurement is not ours
            self.values[name] = cell.lower() if cell.lower() in ("planted", "reported") else "imported"
        elif name == "impossible_speed":
            self.values[name] = cell
        elif name == "device":  # "phone, runtime 0.2.1 (guard)"
            self.values["target"], _, rest = cell.partition(", ")
            if runtime := re.search(r"\bruntime (\S+)", rest):
                self.values.setdefault("runtime", runtime[1])
            return not rest
        else:
            self.values[name] = cell
        return True

    def finish(self, line: int) -> ImportedClaim:
        values = self.values
        bound = values.get("bound_capacity")
        if bound and bound >= values.get("tokens", 0):  # otherwise more was asked for than was bound
            values.setdefault("capacity", bound)
        if "symptom" in values:
            values["verdict"] = "corrupt"
            self.notes.insert(0, f"the output is plainly degenerate ({values['symptom']})")
        return claim(line, note="; ".join(self.notes), **values)


def read_grid(grid: Grid) -> Reading:
    columns = _columns(grid)
    amounts = (cells[columns[name]] for _, cells in grid.rows for name in _AMOUNTS if name in columns)
    mark = numbers.decimal_mark(amounts) or ("." if grid.delimiter == "," else None)
    claims, above = [], dict[str, str]()
    for line, cells in grid.rows:
        row = _Row(mark, "verdict" in columns)
        for name, index in sorted(columns.items()):  # so that the order of columns changes no note
            heading, cell = grid.header[index], cells[index]
            try:
                if _DITTO.fullmatch(cell) and name not in above:
                    raise ValueError("refers to a row above, and there is none")
                cell = above[name] = above[name] if _DITTO.fullmatch(cell) else cell
                if not _UNKNOWN.fullmatch(cell):
                    row.read(name, heading.lower(), cell)
            except ValueError as error:
                raise Unreadable(f"{quoted(cell)} under {quoted(heading)} {error}", line) from None
        if row.values and row.values.get("verdict") != "not-run":
            claims.append(row.finish(line))
    unused = [
        quoted(each) for index, each in enumerate(grid.header) if each and index not in columns.values()
    ]
    notices = [f"Columns left out: {', '.join(unused)}."] if unused else []
    return Reading(
        "table", claims, notices + [f"Line {line} is a total, and left out." for line in grid.totals]
    )
