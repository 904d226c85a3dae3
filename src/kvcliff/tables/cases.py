"""Gathering the ledger's records into one case for each cell and target identity."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from kvcliff.judge.case import Case
from kvcliff.oracle.data import Reference, Score
from kvcliff.oracle.jobs import Ids, Wanted, reference_length
from kvcliff.oracle.store import PUBLISHED, OracleStore, reference_name, score_name
from kvcliff.planning.snapshot import Snapshot, StudyCell, StudyModel
from kvcliff.records import Cell, ModelFacts, Record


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
    libraries = model.libraries if model else None
    scores: dict[Ids, Score] = {}
    if facts.source_id:
        reference = store.get(Reference, facts.source_id, reference_name(last.prompt_ids), libraries)
        for output in _outputs_to_score(records, facts, reference):
            if score := store.get(Score, facts.source_id, score_name(last.prompt_ids, output), libraries):
                scores[output] = score
    else:
        reference = _published(model, facts, last.prompt_ids, store)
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


def _published(
    model: StudyModel | None, facts: ModelFacts, prompt_ids: Ids, store: OracleStore
) -> Reference | None:
    if model:
        return dict(published_references(model)).get(prompt_ids)
    return store.get(Reference, facts.bundle_id, reference_name(prompt_ids), PUBLISHED)


def published_references(model: StudyModel) -> Iterator[tuple[Ids, Reference]]:
    for each in model.published.references if model.published else ():
        credit = model.published and model.published.credit
        reference = Reference(token_ids=tuple(each.token_ids), margins=tuple(each.margins), credit=credit)
        yield tuple(each.prompt_ids), reference


def _outputs_to_score(records: Iterable[Record], facts: ModelFacts, reference: Reference | None) -> set[Ids]:
    def scorable(record: Record) -> bool:
        ids = record.token_ids
        if not ids or (reference and reference.token_ids[: len(ids)] == ids):
            return False
        return min(ids) >= 0 and max(ids) < (facts.vocab_size or 1 << 31)

    return {record.token_ids for record in records if record.status == "ok" and scorable(record)}


def wanted_from(source_id: str, libraries: str, cases: Iterable[Case], store: OracleStore) -> Wanted:
    """What this source's oracle has yet to say. For an old build, any library version will do."""
    wanted = Wanted()
    for case in (case for case in cases if case.model_facts.source_id == source_id):
        version = libraries if case.target_is_current else None
        has_output = any(record.token_ids for record in case.records)
        if has_output and not store.has(source_id, reference_name(case.prompt_ids), version):
            wanted.references[case.prompt_ids] = reference_length(case.prompt_ids, case.model_facts.context)
        for output in _outputs_to_score(case.records, case.model_facts, case.reference):
            if not store.has(source_id, score_name(case.prompt_ids, output), version):
                wanted.scores.add((case.prompt_ids, output))
    return wanted
