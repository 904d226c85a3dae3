"""Gathering the ledger's records into one case for each cell and target identity."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from kvcliff.judge.case import Case
from kvcliff.oracle.store import OracleStore
from kvcliff.planning.snapshot import Snapshot, StudyCell, StudyModel
from kvcliff.records import Cell, ModelFacts, Record
from kvcliff.tables.oracle_answers import consult


@dataclass(frozen=True)
class Slot:
    """A row of the table before it is judged."""

    cell: Cell
    planned: StudyCell | None  # None: in the ledger only
    case: Case | None  # None: not run


def slots(snapshot: Snapshot, records: Sequence[Record], store: OracleStore) -> list[Slot]:
    """One for each cell of the snapshot, in order; then one for all else in the ledger."""
    identity_key = cache(lambda identity: identity.key)
    attempts: dict[tuple[str | None, str | None], list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.started, record.run_id)):
        attempts[record.cell_key, identity_key(record.identity)].append(record)
    now = {
        name: target.state.identity.key
        for name, target in snapshot.targets.items()
        if target.state and target.state.identity
    }

    def slot(cell: Cell, planned: StudyCell | None, place: tuple[str | None, str | None]) -> Slot:
        is_current = now.get(cell.target) == place[1]
        case = _case(snapshot, store, cell, attempts[place], is_current) if place in attempts else None
        return Slot(cell, planned, case)

    places = [(each.key, now.get(each.cell.target)) for each in snapshot.cells]
    planned = [slot(each.cell, each, place) for each, place in zip(snapshot.cells, places, strict=True)]
    taken = set(places)
    return planned + [
        slot(_cell_of(attempts[place][-1]), None, place) for place in attempts if place not in taken
    ]


def cases_of(snapshot: Snapshot, records: Sequence[Record], store: OracleStore) -> list[Case]:
    return [slot.case for slot in slots(snapshot, records, store) if slot.case]


def _cell_of(record: Record) -> Cell:
    return Cell(model=record.model, target=record.target, prompt=record.prompt, settings=record.settings)


def _case(
    snapshot: Snapshot, store: OracleStore, cell: Cell, records: list[Record], is_current: bool
) -> Case:
    last = records[-1]
    model, facts = _model_of(snapshot, cell.model, last.model_facts)
    target = snapshot.targets.get(cell.target)
    target_facts = target.facts if target else last.target_facts
    planted = any(record.target_facts.planted for record in records)
    if target_facts.planted != planted:  # what a run was is a fact of the run, not of today's config
        target_facts = target_facts.model_copy(
            update={"planted": planted, "control": last.target_facts.control}
        )
    reference, scores = consult(store, model, facts, records)
    return Case(
        target=cell.target,
        identity=last.identity,
        settings=cell.settings,
        prompt_ids=last.prompt_ids,
        records=records,
        model_facts=facts,
        target_facts=target_facts,
        reference=reference,
        scores=scores,
        target_is_current=is_current,
    )


def _model_of(snapshot: Snapshot, name: str, recorded: ModelFacts) -> tuple[StudyModel | None, ModelFacts]:
    """Today's config speaks for a record only while it names the same bundle."""
    model = snapshot.models.get(name)
    if model and model.facts and model.facts.bundle_id == recorded.bundle_id:
        return model, model.facts
    return None, recorded
