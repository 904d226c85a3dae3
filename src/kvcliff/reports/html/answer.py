"""The report's first sentence. Only measured rows have a say in it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from kvcliff.judge.case import PASSING
from kvcliff.rows import Row, Table

_WORST_FIRST = ("corrupt", "flaky", "crashed", "hung", "suspect", "truncated", "capped", "refused")


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _names(names: Iterable[str | None]) -> str:
    known = list(dict.fromkeys(name for name in names if name))
    if len(known) > 3:
        known[2:] = [_counted(len(known) - 2, "other")]
    return " and ".join(filter(None, [", ".join(known[:-1]), *known[-1:]]))


def _capacities(rows: Iterable[Row]) -> str:
    sizes = sorted({row.capacity or 0 for row in rows})
    if len(sizes) > 3:
        return f"{len(sizes)} capacities from {sizes[0]} to {sizes[-1]}"
    return f"{'capacity' if len(sizes) == 1 else 'capacities'} {_names(map(str, sizes))}"


def _failure(rows: Sequence[Row], verdict: str) -> str:
    failing = [row for row in rows if row.verdict == verdict]
    first = min(failing, key=lambda row: row.capacity or 0)
    edge = first.capacity or 0
    state = verdict if verdict in ("crashed", "hung") else f"is {verdict}"
    sentence = f"{first.model} on {first.target} ({first.os_build}) {state} at {_capacities(failing)}"
    if any(row.impossible_speed for row in failing):
        sentence += ", at an impossible speed"
    smaller = [row for row in rows if (row.capacity or 0) < edge]
    if smaller and all(row.verdict in PASSING and row.bound_capacity for row in smaller):
        sentence += f", and passes up to {max(row.capacity or 0 for row in smaller)}"
    return sentence


def sentence(rows: Sequence[Row]) -> str:
    measured = [row for row in rows if row.evidence == "measured" and row.verdict != "not-run"]
    ran = [row for row in measured if row.current] or measured
    if not ran:
        return "Nothing has been measured yet."
    opening = "" if ran[0].current else "Outside today's matrix and builds, "
    groups = defaultdict(list)
    for row in ran:
        groups[row.model, row.target, row.device, row.os_build, row.compiler, row.runtime].append(row)
    failing = [group for group in groups.values() if any(row.verdict not in PASSING for row in group)]
    for verdict in _WORST_FIRST:
        if worst := [group for group in failing if any(row.verdict == verdict for row in group)]:
            newest = max(worst, key=lambda group: max(row.last_run or "" for row in group))
            others = sum(
                row.verdict not in PASSING for group in failing if group is not newest for row in group
            )
            rest = f"; elsewhere, {_counted(others, 'cell')} did not pass" if others else ""
            return f"{opening}{_failure(newest, verdict)}{rest}."
    result = "is token-exact" if all(row.verdict == "exact" for row in ran) else "shows no fault"
    subject = f"{_names(row.model for row in ran)} on {_names(row.target for row in ran)}"
    if len({row.model for row in ran}) > 1:
        result = result.replace("is ", "are ").replace("shows", "show")
    doubt = ""
    if any(row.impossible_speed for row in ran):
        doubt = ", but decodes at an impossible speed"
    elif any(row.bound_capacity is None for row in ran):
        doubt = ", but the capacity really bound is not always known"
    return (
        f"{opening}{subject} {result} in {_counted(len(ran), 'measured cell')}, at {_capacities(ran)}{doubt}."
    )


def context(table: Table) -> list[str]:
    """What the first sentence leaves out."""
    lines = []
    if waiting := [row for row in table.rows if row.verdict == "not-run" and row.current]:
        lines.append(f"Not run: {_counted(len(waiting), 'cell')} on {_names(row.target for row in waiting)}.")
    controls = [each.row for each in table.entries if each.case and each.case.target_facts.control]
    if verdicts := Counter(row.verdict for row in controls if row.current):
        missed = any(verdict in PASSING for verdict in verdicts)
        outcome = "PASSED, so no pass here can be trusted" if missed else f"came out {_names(verdicts)}"
        lines.append(f"The control with a planted fault {outcome}.")
    for evidence in ("reported", "imported"):
        if claims := [row for row in table.rows if row.evidence == evidence]:
            bad = [row for row in claims if row.verdict == "corrupt"]
            where = _names(row.target for row in bad)
            said = f", {len(bad)} of them corrupt{f' (on {where})' if where else ''}" if bad else ""
            lines.append(f"{evidence.capitalize()}, not measured here: {_counted(len(claims), 'row')}{said}.")
    return lines
