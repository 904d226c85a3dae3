"""Separates `sequence-dimension` from `state-size` with probe models of other shapes.

A probe that passes excludes nothing by itself: it may be blind to the fault. So every claim here
rests on a probe that passes on one side of a predicted edge and fails on the other.
"""

from collections.abc import Iterator
from dataclasses import replace

from kvcliff.analysis.investigate.evidence import EvidenceReader, Shape, Trial
from kvcliff.analysis.investigate.findings import CauseFinding, Edge, Findings
from kvcliff.analysis.investigate.question import Question
from kvcliff.models.synthetic.tokens import SHORTEST_PROMPT

FEW_LAYERS = 2
USUAL_HEAD_DIM = 64


def compare_probes(book: EvidenceReader, question: Question, edge: Edge) -> Findings:
    """Finds whether probe models have the model's edge at its capacity, or at its size of state."""
    before = set(book.purposes)
    findings = _same_edge(book, question, edge) or _scaled_edge(book, question, edge)
    if findings:
        book.reproducers += [trial for trial in findings["state-size"].trials if book.results[trial]]
        return findings
    tried = tuple(trial for trial in book.purposes if trial not in before)
    undecided = [trial for trial in tried if trial not in book.results]
    if undecided:
        why = f"{book.remark(undecided[0])}."
    elif question.shape is None:
        why = "The shape of the model's state is unknown. Give it with --state."
    else:
        why = "No probe model showed the edge at the same capacity, or at the same size of state."
    finding = CauseFinding("open", why, tried)
    return {"sequence-dimension": finding, "state-size": finding}


def _same_edge(reader: EvidenceReader, question: Question, edge: Edge) -> Findings:
    shapes = _contrasts(question, edge)
    trials: list[Trial] = []
    for shape in shapes:
        larger = question.shape is not None and shape.elements > question.shape.elements
        purpose = "is the edge the same for another state?"
        if not _shows_edge(reader, question, shape, edge, purpose, good_first=larger):
            return {}
        trials += [question.probe_at(shape, edge.last_good), question.probe_at(shape, edge.first_bad)]
    states = " and ".join(map(str, shapes))
    why = f"With the state {states}, a probe also passes at {edge.last_good} and fails at {edge.first_bad}."
    return {
        "sequence-dimension": CauseFinding("supported", why, tuple(trials)),
        "state-size": CauseFinding("excluded", why, tuple(trials)),
    }


def _scaled_edge(reader: EvidenceReader, question: Question, edge: Edge) -> Findings:
    for shape, scaled in _scalings(question, edge):
        passing, failing = (question.probe_at(shape, size) for size in (scaled.last_good, scaled.first_bad))
        if _shows_edge(reader, question, shape, scaled, "does the edge follow the size of the state?"):
            why = (
                f"With the state {shape} in place of {question.shape}, a probe passes at {scaled.last_good} "
                f"and fails at {scaled.first_bad}: the same number of elements, at another capacity."
            )
            return {
                "state-size": CauseFinding("supported", why, (passing, failing)),
                "sequence-dimension": CauseFinding("excluded", why, (passing, failing)),
            }
        if reader.results.get(failing) is False:  # as large a state does no harm
            break
    return {}


def _shows_edge(
    reader: EvidenceReader,
    question: Question,
    probe: Shape,
    edge: Edge,
    purpose: str,
    *,
    good_first: bool = False,
) -> bool:
    if edge.last_good < SHORTEST_PROMPT + question.base.tokens:
        return False
    sides = [(edge.first_bad, True), (edge.last_good, False)]
    return all(
        reader.fails(question.probe_at(probe, size), purpose) is expected
        for size, expected in (reversed(sides) if good_first else sides)
    )


def _contrasts(question: Question, edge: Edge) -> list[Shape]:
    """Shapes whose state, whole or for one layer, cannot reach the model's own size within the edge.

    They keep the head size, by which a runtime chooses its attention kernel.
    """
    factor = max(2, -(-edge.first_bad // edge.last_good))
    shape = question.shape
    if shape is None:  # either might be the model's own, but not both
        return [Shape(FEW_LAYERS, heads, USUAL_HEAD_DIM) for heads in (1, 2 * factor)]
    if shape.kv_heads >= factor:
        return [replace(shape, layers=min(shape.layers, FEW_LAYERS), kv_heads=1)]
    return [replace(shape, kv_heads=shape.kv_heads * factor)]


def _scalings(question: Question, edge: Edge) -> Iterator[tuple[Shape, Edge]]:
    """Shapes with the edge that `state-size` predicts. Heads first: that scales one layer too."""
    shape = question.shape
    if shape is None:
        return
    for each in (
        replace(shape, kv_heads=shape.kv_heads // 2),
        replace(shape, kv_heads=shape.kv_heads * 2),
        replace(shape, layers=shape.layers // 2),
        replace(shape, layers=shape.layers * 2),
    ):
        if not each.elements:
            continue
        scaled = Edge(
            edge.last_good * shape.elements // each.elements,
            -(-edge.first_bad * shape.elements // each.elements),
        )
        apart = scaled.last_good >= edge.first_bad or scaled.first_bad <= edge.last_good
        if apart and scaled.first_bad <= question.largest:
            yield each, scaled
