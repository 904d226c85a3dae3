"""Looks on both sides of an edge for bands and alignment effects."""

from collections.abc import Iterator
from itertools import groupby, pairwise

from kvcliff.investigate.edge import binds_coarsely, bisect
from kvcliff.investigate.findings import Edge
from kvcliff.investigate.notebook import Notebook
from kvcliff.investigate.question import Question
from kvcliff.investigate.sizes import alignment, power_of_two_from, roundest

ALIGNED = 64  # a size that this divides suits any tile or page that a kernel is likely to use
SURVEY_STEPS = 4
EXCEPTION_REPEATS = 4  # a flaky fault looks like a band until its runs are repeated


def look_beyond(
    book: Notebook, question: Question, edge: Edge, *, keep_spare: int, at_least: int = 0
) -> bool:
    """Whether the fault is monotone at every size tried."""
    for done, (size, purpose) in enumerate(_checks(book, question, edge)):
        if done >= at_least and book.spare <= keep_spare:
            break
        if book.fails(question.at(size), purpose, retry=False) == (size < edge.first_bad):
            break
    seen = results_by_size(book, question)
    exceptions = [size for size, fails in seen.items() if fails != (size >= edge.first_bad)]
    for size in [*exceptions[:1], edge.first_bad] if exceptions else []:
        book.fails(question.at(size), "is it a pattern, or chance?", times=EXCEPTION_REPEATS)
    return not exceptions


def lowest_edge(book: Notebook, question: Question) -> Edge:
    """A bisection finds any one edge of a fault that is not monotone. Looks for a lower one."""
    first_bad = _edge_seen(book, question).first_bad
    for size in _spread(question.good, first_bad, SURVEY_STEPS):
        if book.fails(question.at(size), "look for a lower edge", retry=False):
            break
    lowest = _edge_seen(book, question).first_bad
    if lowest < first_bad:
        # From the good end again: if only round sizes fail, an odd one that passed proves nothing.
        bisect(book, question, question.good, lowest)
    return _edge_seen(book, question)


def results_by_size(book: Notebook, question: Question) -> dict[int, bool]:
    sized = ((question.size_of(trial), fails) for trial, fails in book.results.items())
    return dict(sorted((size, fails) for size, fails in sized if size is not None))


def describe_pattern(seen: dict[int, bool], first_bad: int) -> str:
    stretches = [
        f"{'fails' if fails else 'passes'} at {', '.join(map(str, sizes))}"
        for fails, sizes in groupby(seen, seen.__getitem__)
    ]
    text = f"It is not monotone: it {'; '.join(stretches)}."
    failing, passing = (
        [alignment(size) for size, fails in seen.items() if size >= first_bad and fails is kind]
        for kind in (True, False)
    )
    if len(passing) > 1 and len(failing) > 1:
        if min(passing) > max(failing):
            text += f" From {first_bad} on, only multiples of {min(passing)} passed."
        if min(failing) > max(passing):
            text += f" From {first_bad} on, only multiples of {min(failing)} failed."
    return text


def _edge_seen(book: Notebook, question: Question) -> Edge:
    seen = results_by_size(book, question)
    first_bad = min(size for size, fails in seen.items() if fails and size > question.good)
    return Edge(max(size for size, fails in seen.items() if not fails and size < first_bad), first_bad)


def _spread(low: int, high: int, steps: int) -> list[int]:
    """Round sizes, one from each of `steps` equal parts of the range."""
    cuts = [low + 1 + (high - low - 1) * step // steps for step in range(steps + 1)]
    return [roundest(start, end - 1) for start, end in pairwise(cuts) if start < end]


def _checks(book: Notebook, question: Question, edge: Edge) -> Iterator[tuple[int, str]]:
    """The most telling first. Each is chosen after the one before it has run."""

    def above() -> list[int]:
        return [size for size in results_by_size(book, question) if size >= edge.first_bad]

    far = min(question.largest, power_of_two_from(question.bad * 3 // 2))
    coarse = binds_coarsely(book, question)
    if far > question.bad:
        yield far, "does a much larger size fail too?"
    odd = edge.first_bad + 1
    if not coarse and odd <= question.largest and all(size % 2 == 0 for size in above()):
        yield odd, "does an unaligned size fail too?"
    aligned = -(-edge.first_bad // ALIGNED) * ALIGNED
    if aligned <= question.largest and all(size % ALIGNED for size in above()):
        yield aligned, "does an aligned size fail too?"
    small = max(question.smallest, question.good // 4)
    small = power_of_two_from(small) if coarse else small | 1
    if small < question.good:
        yield small, "does a small size pass?"
    while not coarse and (size := _in_widest_gap(book, question, edge, far)):
        yield size, "is there a band that passes?" if size > edge.first_bad else "is there a band that fails?"


def _in_widest_gap(book: Notebook, question: Question, edge: Edge, far: int) -> int | None:
    def weight(gap: tuple[int, int]) -> float:
        low, high = gap
        return (high - low) / (16 if low >= question.bad else 1)  # the range asked about matters most

    tried = {question.size_of(trial) or 0 for trial in book.purposes}
    sizes = sorted(size for size in tried if question.good <= size <= far)
    outside_edge = (gap for gap in pairwise(sizes) if gap[1] <= edge.last_good or gap[0] >= edge.first_bad)
    gaps = [(low, high) for low, high in outside_edge if high - low > 1]
    # Only runs that should fail can show that the fault is flaky, so they get at least half.
    results = list(results_by_size(book, question).values())
    if results.count(True) <= results.count(False):
        gaps = [gap for gap in gaps if gap[0] >= edge.first_bad] or gaps
    if not gaps:
        return None
    low, high = max(gaps, key=weight)
    margin = (high - low - 1) * 2 // 5
    return roundest(low + 1 + margin, high - 1 - margin)
