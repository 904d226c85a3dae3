"""What the oracle has said of a cell's outputs, and what it has yet to say."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from kvcliff.judge.case import Case
from kvcliff.oracle.data import Reference, Score
from kvcliff.oracle.jobs import Ids, Wanted, reference_length
from kvcliff.oracle.store import PUBLISHED, OracleStore, reference_name, score_name
from kvcliff.planning.snapshot import StudyModel
from kvcliff.records import ModelFacts, Record


def consult(
    store: OracleStore, model: StudyModel | None, facts: ModelFacts, records: Sequence[Record]
) -> tuple[Reference | None, dict[Ids, Score]]:
    """The reference for one cell's prompt, and the score of each of its outputs."""
    prompt_ids = records[-1].prompt_ids
    if not facts.source_id:
        return _published(model, facts, prompt_ids, store), {}
    libraries = model.libraries if model else None
    reference = store.get(Reference, facts.source_id, reference_name(prompt_ids), libraries)
    capacity = max(record.bound_capacity or 0 for record in records) or records[-1].settings.capacity
    reference = reference and reference.under(facts.rope_factors, capacity)
    scores = {
        output: score.under(facts.rope_factors, capacity)
        for output in _outputs_to_score(records, facts, reference)
        if (score := store.get(Score, facts.source_id, score_name(prompt_ids, output), libraries))
    }
    return reference, scores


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
        has = partial(store.has, source_id, libraries=libraries, any_version=not case.target_is_current)
        has_output = any(record.token_ids for record in case.records)
        if has_output and not has(reference_name(case.prompt_ids)):
            wanted.references[case.prompt_ids] = reference_length(case.prompt_ids, case.model_facts.context)
        for output in _outputs_to_score(case.records, case.model_facts, case.reference):
            if not has(score_name(case.prompt_ids, output)):
                wanted.scores.add((case.prompt_ids, output))
    return wanted
