"""Separates `sequence-dimension` from `state-size` with probe models of other shapes.

A probe that passes excludes nothing by itself: it may be blind to the fault. So every claim here
rests on a probe that passes on one side of a predicted edge and fails on the other.
"""

from collections.abc import Iterator
from dataclasses import replace

from kvcliff.investigate.findings import Edge, Finding, Findings
from kvcliff.investigate.notebook import Notebook
from kvcliff.investigate.question import Question
from kvcliff.investigate.trials import Probe, Shape, Trial


def compare_probes(book: Notebook, question: Question, edge: Edge) -> Findings:
    before = set(book.purposes)
    findings = _same_edge(book, question, edge) or _scaled_edge(book, question, edge)
    if not findings and question.declared_range_unknown:
        findings = _same_edge(book, question, edge, min_capacity=edge.first_bad)
    if findings:
        return findings
    tried = tuple(trial for trial in book.purposes if trial not in before)
    undecided = [trial for trial in tried if trial not in book.results]
    if undecided:
        why = f"{book.remark(undecided[0])}."
    elif question.shape is None:
        why = "The shape of the model's state is unknown. Give it with --state."
    else:
        why = "No probe model showed the edge at the same capacity, or at the same size of state."
    finding = Finding("open", why, tried)
    return {"sequence-dimension": finding, "state-size": finding}


def _same_edge(book: Notebook, question: Question, edge: Edge, min_capacity: int | None = None) -> Findings:
    shapes = _contrasts(question, edge)
    trials: list[Trial] = []
    for shape in shapes:
        larger = question.shape is not None and shape.elements > question.shape.elements
        probe = Probe(shape, min_capacity)
        if not _shows_edge(book, question, probe, edge, "is the edge the same for another state?", larger):
            return {}
        trials += [question.probe_at(probe, edge.last_good), question.probe_at(probe, edge.first_bad)]
    states = " and ".join(map(str, shapes))
    why = f"With the state {states}, a probe also passes at {edge.last_good} and fails at {edge.first_bad}."
    if min_capacity:
        why += f" It does so only when exported with {min_capacity} as its declared minimum."
    return {
        "sequence-dimension": Finding("supported", why, tuple(trials)),
        "state-size": Finding("excluded", why, tuple(trials)),
    }


def _scaled_edge(book: Notebook, question: Question, edge: Edge) -> Findings:
    for shape, scaled in _scalings(question, edge):
        probe = Probe(shape)
        passing, failing = (question.probe_at(probe, size) for size in (scaled.last_good, scaled.first_bad))
        if _shows_edge(book, question, probe, scaled, "does the edge follow the size of the state?"):
            why = (
                f"With the state {shape} in place of {question.shape}, a probe passes at {scaled.last_good} "
                f"and fails at {scaled.first_bad}: the same number of elements, at another capacity."
            )
            return {
                "state-size": Finding("supported", why, (passing, failing)),
                "sequence-dimension": Finding("excluded", why, (passing, failing)),
            }
        if book.results.get(failing) is False:  # as large a state does no harm
            break
    return {}


def _shows_edge(
    book: Notebook, question: Question, probe: Probe, edge: Edge, purpose: str, good_first: bool = False
) -> bool:
    if edge.last_good < question.probe_prompt_tokens + question.base.tokens:
        return False
    sides = [(edge.first_bad, True), (edge.last_good, False)]
    return all(
        book.fails(question.probe_at(probe, size), purpose) is expected
        for size, expected in (reversed(sides) if good_first else sides)
    )


def _contrasts(question: Question, edge: Edge) -> list[Shape]:
    """Shapes whose state, whole or for one layer, cannot reach the same size within the edge."""
    factor = max(2, -(-edge.first_bad // edge.last_good))

    def enlarged(shape: Shape) -> Shape:
        return replace(shape, layers=shape.layers * 2, kv_heads=shape.kv_heads * factor)

    shape, small = question.shape, question.smallest_probe
    if shape is None:  # either might have the model's own shape, but not both
        return [small, enlarged(small)]
    if small.width * factor <= shape.width and small.elements * factor <= shape.elements:
        return [small]
    floor = replace(
        shape, layers=max(shape.layers, small.layers), head_dim=max(shape.head_dim, small.head_dim)
    )
    return [enlarged(floor)]


def _scalings(question: Question, edge: Edge) -> Iterator[tuple[Shape, Edge]]:
    """Shapes with the edge that `state-size` predicts. Heads first: that scales one layer too."""
    shape, small = question.shape, question.smallest_probe
    if shape is None:
        return
    shape_floor = replace(shape, layers=max(shape.layers, small.layers))
    for each in (
        replace(shape, kv_heads=shape.kv_heads // 2),
        replace(shape, kv_heads=shape.kv_heads * 2),
        replace(shape, layers=shape.layers // 2),
        replace(shape_floor, layers=shape_floor.layers * 2),
    ):
        if each.layers < small.layers or each.kv_heads < small.kv_heads or each.head_dim < small.head_dim:
            continue
        scaled = Edge(
            edge.last_good * shape.elements // each.elements,
            -(-edge.first_bad * shape.elements // each.elements),
        )
        apart = scaled.last_good >= edge.first_bad or scaled.first_bad <= edge.last_good
        if apart and scaled.first_bad <= question.largest:
            yield each, scaled
