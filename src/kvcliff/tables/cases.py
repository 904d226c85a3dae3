"""Gathering the ledger's records into one case for each cell and target identity."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from kvcliff.judge.case import Case
from kvcliff.oracle.store import OracleStore
from kvcliff.planning.snapshot import Snapshot, StudyCell, StudyModel
from kvcliff.records import Abilities, Cell, Identity, ModelFacts, Record, TargetFacts
from kvcliff.tables.oracle_answers import consult


@dataclass(frozen=True)
class Slot:
    """A row of the table before it is judged."""

    cell: Cell
    planned: StudyCell | None  # None: in the ledger only
    case: Case | None  # None: not run
    dismissed: Sequence[Record] = ()
    identity: Identity | None = None
    is_current: bool = False  # the target has this identity now


def slots(snapshot: Snapshot, records: Sequence[Record], store: OracleStore) -> list[Slot]:
    """One for each cell of the snapshot, in order; then one for all else in the ledger."""
    now = {
        name: target.state.identity
        for name, target in snapshot.targets.items()
        if target.state and target.state.identity
    }
    identities: dict[tuple[str, str | None], Identity] = {}

    @cache
    def identity_key(target: str, recorded: Identity) -> str:
        identity = snapshot.first_seen.completed(target, recorded)
        identities[target, identity.key] = identity  # the latest, whose label is the best known
        return identity.key

    attempts: dict[tuple[str | None, str | None], list[Record]] = defaultdict(list)
    for record in sorted(records, key=lambda record: (record.started, record.run_id)):
        attempts[record.cell_key, identity_key(record.target, record.identity)].append(record)
    current = {name: identity.key for name, identity in now.items()}
    identities |= {(name, current[name]): identity for name, identity in now.items()}

    def slot(cell: Cell, planned: StudyCell | None, place: tuple[str | None, str | None]) -> Slot:
        identity, found = identities.get((cell.target, place[1])), attempts.get(place, [])
        is_current = identity is not None and current.get(cell.target) == place[1]
        kept = [record for record in found if record.dismissed is None]
        case = _case(snapshot, store, cell, kept, identity, is_current) if kept and identity else None
        dismissed = [record for record in found if record.dismissed is not None]
        return Slot(cell, planned, case, dismissed, identity, is_current)

    places = [(each.key, current.get(each.cell.target)) for each in snapshot.cells]
    planned = [slot(each.cell, each, place) for each, place in zip(snapshot.cells, places, strict=True)]
    taken = set(places)
    return planned + [
        slot(_cell_of(snapshot, attempts[place][-1]), None, place) for place in attempts if place not in taken
    ]


def cases_of(snapshot: Snapshot, records: Sequence[Record], store: OracleStore) -> list[Case]:
    return [slot.case for slot in slots(snapshot, records, store) if slot.case]


def _cell_of(snapshot: Snapshot, record: Record) -> Cell:
    model = snapshot.name_of(record.model_facts.bundle_id, record.model)
    return Cell(model=model, target=record.target, prompt=record.prompt, settings=record.settings)


def _case(
    snapshot: Snapshot,
    store: OracleStore,
    cell: Cell,
    records: list[Record],
    identity: Identity,
    is_current: bool,
) -> Case:
    last = records[-1]
    model, facts = _model_of(snapshot, cell.model, last.model_facts)
    target = snapshot.targets.get(cell.target)
    target_facts = target.facts if target else last.target_facts
    if not is_current:
        target_facts = target_facts.model_copy(update={"abilities": _abilities_then(last, target_facts)})
    planted = any(record.target_facts.planted for record in records)
    if target_facts.planted != planted:  # what a run was is a fact of the run, not of today's config
        target_facts = target_facts.model_copy(
            update={"planted": planted, "control": last.target_facts.control}
        )
    reference, scores = consult(store, model, facts, records)
    return Case(
        target=cell.target,
        identity=identity,
        settings=cell.settings,
        prompt_ids=last.prompt_ids,
        records=records,
        model_facts=facts,
        target_facts=target_facts,
        reference=reference,
        scores=scores,
        target_is_current=is_current,
    )


def _abilities_then(record: Record, today: TargetFacts) -> Abilities | None:
    """A setting that today's runner ignores was ignored before it said so."""
    if record.target_facts.abilities or not today.abilities:
        return record.target_facts.abilities
    return Abilities(settings=today.abilities.settings)


def _model_of(snapshot: Snapshot, name: str, recorded: ModelFacts) -> tuple[StudyModel | None, ModelFacts]:
    """Today's config speaks for a record only while it names the same bundle."""
    model = snapshot.models.get(name)
    if model and model.facts and model.facts.bundle_id == recorded.bundle_id:
        return model, model.facts
    return None, recorded
