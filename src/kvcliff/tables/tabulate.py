"""The verdict table from a snapshot, the ledger and the oracle. It needs no model and no device."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from kvcliff import secondhand as secondhand_rows
from kvcliff.judge import ties
from kvcliff.judge.case import Case, Judgement
from kvcliff.judge.verdicts import judge
from kvcliff.oracle.store import OracleStore
from kvcliff.planning.snapshot import Snapshot
from kvcliff.records import Record
from kvcliff.rows import Entry, Row, Table
from kvcliff.tables.cases import Slot, slots

_JUDGED_COLUMNS = {each.name for each in fields(Judgement)} & {each.name for each in fields(Row)} - {"reason"}


def tabulate(
    snapshot: Snapshot, records: Sequence[Record], oracle_store: OracleStore, secondhand: list[Entry]
) -> Table:
    """The first entries are the snapshot's cells, in its order."""
    all_slots = slots(snapshot, records, oracle_store)
    cases = [slot.case for slot in all_slots if slot.case]
    judgements = judge(cases, snapshot.policy)
    in_order = iter(judgements)
    entries = [
        _judged(slot, slot.case, next(in_order)) if slot.case else _not_run(slot, snapshot)
        for slot in all_slots
    ]
    entries += secondhand
    conflicts = secondhand_rows.conflicts([entry.row for entry in entries])
    return Table(entries, [*ties.warnings(cases, judgements, snapshot.policy), *map(str, conflicts)])


def _names_and_settings(slot: Slot) -> dict[str, Any]:
    cell = slot.cell
    return {"model": cell.model, "target": cell.target, "prompt": cell.prompt, **vars(cell.settings)}


def _not_run(slot: Slot, snapshot: Snapshot) -> Entry:
    assert slot.planned
    model, target = snapshot.models[slot.cell.model], snapshot.targets[slot.cell.target]
    identity = target.state.identity if target.state else None
    row = Row(
        **_names_and_settings(slot),
        **(vars(identity) if identity else {}),
        verdict="not-run",
        evidence=None,
        current=True,
        current_build=identity is not None,
        reason=slot.planned.note or "It has not run yet; run again.",
        precision=model.precision,
        variant_of=(model.facts and model.facts.variant_of) or target.facts.variant_of,
        bundle_id=model.facts.bundle_id if model.facts else None,
        cell_key=slot.planned.key,
    )
    return Entry(row)


def _judged(slot: Slot, case: Case, judgement: Judgement) -> Entry:
    shown, reason = judgement.record, judgement.reason
    repeats_done = len({record.repeat for record in case.records})
    if repeats_done < slot.cell.repeats:
        reason += f" Only {repeats_done} of {slot.cell.repeats} repeats have run."
    row = Row(
        **_names_and_settings(slot),
        **vars(case.identity),
        **{name: _rounded(getattr(judgement, name)) for name in _JUDGED_COLUMNS},
        reason=reason,
        evidence="planted" if case.target_facts.planted else "measured",
        current=slot.planned is not None,
        current_build=case.target_is_current,
        bound_capacity=shown.bound_capacity,
        prompt_tokens=len(case.prompt_ids),
        tokens_read=len(shown.token_ids),
        ttft_s=_rounded(shown.ttft_s),
        precision=case.model_facts.precision,
        variant_of=case.model_facts.variant_of or case.target_facts.variant_of,
        attempts=len(case.records),
        failed_attempts=sum(record.status != "ok" for record in case.records),
        run_ids=" ".join(record.run_id for record in case.records),
        last_run=case.records[-1].started,
        bundle_id=case.model_facts.bundle_id,
        cell_key=shown.cell_key,
    )
    return Entry(row, case, judgement)


def _rounded(value: Any) -> Any:
    return round(value, 4) if isinstance(value, float) else value
