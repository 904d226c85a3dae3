"""Finding the edge: narrowing two ends to adjacent sizes, and looking on for what breaks the pattern."""

from collections.abc import Iterator
from itertools import chain, pairwise, takewhile

from kvcliff.analysis.investigate.evidence import EvidenceReader, Trial
from kvcliff.analysis.investigate.findings import Edge
from kvcliff.analysis.investigate.posterior import Posterior, Tally, passes_to_clear, rate_rises
from kvcliff.analysis.investigate.question import Question
from kvcliff.analysis.investigate.sizes import (
    alignment,
    halvings,
    middle,
    power_of_two_from,
    powers_of_two,
    roundest,
)

MOST_UNDECIDED = 6  # sizes that stay suspect, before a range is left as it is


def find_edge(book: EvidenceReader, question: Question, *, keep_spare: int) -> Edge:
    """Finds a repeatable edge: at the predicted places while runs are to spare, and then by bisection."""
    low, high = question.good, question.bad
    for place, purpose in _predictions(question):
        for size in (place, place - 1):
            affordable = book.spare > halvings(low, high) + keep_spare
            if low < size < high and place <= high and affordable and not binds_coarsely(book, question):
                fails = book.fails(question.at(size), purpose, retry=False)
                if fails is not None:
                    low, high = (low, size) if fails else (size, high)
    return bisect(book, question, low, high)


def bisect(book: EvidenceReader, question: Question, low: int, high: int, *, falling: bool = False) -> Edge:
    """Narrows a passing and a failing size as far as it can, stepping round sizes that decide nothing.

    With `falling`, it is the lower size that fails, as at the far end of a band.
    """
    undecided: list[int] = []
    while len(undecided) < MOST_UNDECIDED:
        if binds_coarsely(book, question) and question.values is None and high - low > 2 * MOST_UNDECIDED:
            size: int | None = roundest(low + 1, high - 1)
            if size in undecided:  # then it will not bind a less round one either
                break
        else:
            inside = sorted(each for each in undecided if low < each < high)
            start, end = max(pairwise([low, *inside, high]), key=lambda gap: gap[1] - gap[0])
            size = between(question, start, end)
        if size is None:
            break
        fails = book.fails(question.at(size), "bisect", retry=False)
        if fails is None:
            undecided.append(size)
        else:
            low, high = (low, size) if fails != falling else (size, high)
    return Edge(low, high)


def between(question: Question, low: int, high: int) -> int | None:
    """A size near the middle of two others at which the fault can show. None if there is none."""
    if high - low < 2:
        return None
    centre, step = middle(low, high), question.multiples.step if question.multiples else 1
    near = (centre, centre // step * step, -(-centre // step) * step, centre + 1, centre - 1)
    return next((size for size in near if low < size < high and question.can_fail(size)), None)


# The posterior must reach this share of the doubt that is stated, as real faults fit the model only roughly.
CAUTION = 0.2
NARROW = 8  # an interval that is worth no more runs than these:
USUAL_FLAKY_RUNS = 90
MOST_FLAKY_RUNS = 300
FAILURES_AT_THE_EDGE = 5


def allowed_doubt(question: Question) -> float:
    """The chance of error at which the search stops repeating."""
    return CAUTION * (1 - question.confidence)


def locate(book: EvidenceReader, question: Question) -> Edge | None:
    """Finds the edge of a fault that comes and goes. None if the good end fails too, or is not cleared.

    It runs whatever teaches most, until the edge is exact at the question's confidence or the runs are spent.
    """
    purpose = "where does a fault that comes and goes start?"
    book.adopt(on_axis(book, question), purpose)
    seen, belief = tallies(book, question), posterior(book, question)
    if belief.first_bad == question.good:
        return None
    obstructed = {question.size_of(each) for each in on_axis(book, question) if book.is_obstructed(each)}
    if len(obstructed) > 1:  # a target that binds few sizes leaves no choice of them
        if book.fails(question.at(question.good), "check the good end") is not False:
            return None
        return bisect(book, question, question.good, question.bad)
    low = belief.last_good(1 - allowed_doubt(question))
    width = question.bad if low is None else belief.first_bad - low
    enough = USUAL_FLAKY_RUNS if width <= NARROW or rate_rises(seen) else MOST_FLAKY_RUNS
    runs = sum(map(sum, seen.values())) - question.extra_runs
    if width == 1 and runs < USUAL_FLAKY_RUNS and not rate_rises(seen):
        _check_rate_at_edge(book, question, belief.first_bad)
    if width > 1 and runs < enough:
        size = belief.most_telling(lambda size: size not in obstructed)
        if size is not None:
            raise book.again(question.at(size), purpose)
    if low is None and book.passes(question.at(question.good), "check the good end"):
        low = question.good
    return None if low is None else Edge(low, belief.first_bad)


def _check_rate_at_edge(book: EvidenceReader, question: Question, first_bad: int) -> None:
    """A fault that fades in is rarer at the edge than the posterior thinks, and seems to start too high."""
    failing, passing = question.at(first_bad), question.at(first_bad - 1)
    passes, failures = book.tally(failing)
    if failures < FAILURES_AT_THE_EDGE and not book.is_obstructed(failing):
        raise book.again(failing, "is it as frequent at the edge?")
    # Its first failure is why this size is the edge, and so is no evidence of the rate.
    needed = passes_to_clear(Tally(passes, failures - 1), 1 - question.confidence)
    if book.tally(passing).passes < needed and not book.is_obstructed(passing):
        raise book.again(passing, "confirm the edge")


def on_axis(book: EvidenceReader, question: Question) -> list[Trial]:
    """Every trial on the axis that has run, smallest first, whoever asked for it."""
    sized = {size: trial for trial in book.evidence if (size := question.size_of(trial)) is not None}
    fits = range(question.smallest, question.largest + 1)
    return [sized[size] for size in sorted(sized) if size in fits or not question.is_of_size]


def tallies(book: EvidenceReader, question: Question) -> dict[int, Tally]:
    """The passes and failures at each decided size between the ends."""
    sized = ((question.size_of(trial), trial) for trial in book.results)
    return {
        size: book.tally(trial)
        for size, trial in sized
        if size is not None and question.good <= size <= question.bad
        if question.can_fail(size) or size == question.good
    }


def posterior(book: EvidenceReader, question: Question, other_failures: int = 0) -> Posterior:
    """What the runs between the ends say of the edge and the rate. Other failures speak only of the rate."""
    seen = tallies(book, question)
    top = max(size for size, tally in seen.items() if tally.failures)
    seen[top] = Tally(seen[top].passes, seen[top].failures + other_failures)
    return Posterior(question.good, seen, {size for size, _ in _predictions(question)})


def binds_coarsely(book: EvidenceReader, question: Question) -> bool:
    """Whether the target refused or rounded a size between the ends, as a growing cache does."""
    return any(
        trial not in book.results
        and (book.count(trial, "unbound") or book.count(trial, "lost"))
        and question.good < (question.size_of(trial) or 0) < question.bad
        for trial in book.purposes
    )


def _predictions(question: Question) -> Iterator[tuple[int, str]]:
    """Sizes at which some cause would put the first failure."""
    if question.values is not None:
        return
    good, bad = question.good, question.bad
    for size in reversed(powers_of_two(good + 1, bad)):
        yield size, f"does it start at {size}, a power of two?"
    if question.axis == "capacity" and question.shape:
        each = question.shape.elements
        for elements in reversed(powers_of_two(good * each, bad * each - 1)):
            power = elements.bit_length() - 1
            yield elements // each + 1, f"does it start where the state passes 2^{power} elements?"
    for size in reversed(powers_of_two(good, bad - 1)):
        yield size + 1, f"does it start just past {size}, a power of two?"


ALIGNED = 64  # a size that this divides suits any tile or page that a kernel is likely to use
NEIGHBOURS = 3  # on each side of an edge, before it counts as sharp
EXCEPTION_REPEATS = 4  # a flaky fault looks like a band until its runs are repeated


def look_beyond(
    book: EvidenceReader, question: Question, edge: Edge, *, keep_spare: int, at_least: int = 0
) -> bool:
    """Whether the fault is monotone at every size tried."""
    enough = book.runs + at_least
    further = takewhile(
        lambda _: book.runs < enough or book.spare > keep_spare, _further_checks(book, question, edge)
    )
    for size, purpose in chain(_needed_checks(book, question, edge), further):
        if book.fails(question.at(size), purpose, retry=False) == (size < edge.first_bad):
            break
    seen = results_by_size(book, question)
    exceptions = [size for size, fails in seen.items() if fails != (size >= edge.first_bad)]
    for size in [*exceptions[:1], edge.first_bad] if exceptions else []:
        book.fails(question.at(size), "is it a pattern, or chance?", times=EXCEPTION_REPEATS)
    return not exceptions


def results_by_size(book: EvidenceReader, question: Question) -> dict[int, bool]:
    """Whether each decided size fails, smallest first, without those that alignment spares."""
    sized = ((question.size_of(trial), fails) for trial, fails in book.results.items())
    return dict(
        sorted(
            (size, fails)
            for size, fails in sized
            if size is not None and (question.can_fail(size) or size == question.good)
        )
    )


def neighbours(question: Question, edge: Edge) -> list[int]:
    """The sizes on both sides of an edge that show whether it is sharp, nearest first."""
    steps = range(1, NEIGHBOURS + 1) if question.is_of_size else ()
    sizes = (size for step in steps for size in (edge.last_good - step, edge.first_bad + step))
    return [size for size in sizes if question.smallest <= size <= question.largest]


def _far(question: Question) -> int:
    far = power_of_two_from(question.bad * 3 // 2)
    return min(question.largest, far) if question.values is None else question.largest


def _needed_checks(reader: EvidenceReader, question: Question, edge: Edge) -> Iterator[tuple[int, str]]:
    """The sizes without which a band or a rule of alignment would pass for a plain edge."""

    def above() -> list[int]:
        return [size for size in results_by_size(reader, question) if size >= edge.first_bad]

    far = _far(question)
    if question.values is not None:
        yield from ((size, "does the end of the list fit the edge?") for size in (far, question.smallest))
        return
    coarse = binds_coarsely(reader, question)

    def lacks_odd() -> bool:
        return not coarse and all(size % 2 == 0 for size in above())

    if far > question.bad + 1 and max(above()) < far - 1:  # one run can answer two questions
        is_odd = lacks_odd() and max(map(alignment, above())) >= ALIGNED
        yield (far - 1) | 1 if is_odd else far, "does a much larger size fail too?"
    if lacks_odd() and edge.first_bad < question.largest:
        yield edge.first_bad + 1, "does an unaligned size fail too?"
    aligned = roundest(edge.first_bad, max(far, edge.first_bad))
    if max(map(alignment, above())) < min(alignment(aligned), max(ALIGNED, alignment(edge.last_good))):
        yield aligned, "does an aligned size fail too?"
    if not coarse and edge.last_good > question.smallest and alignment(aligned) < alignment(edge.last_good):
        yield edge.last_good - 1, "does an unaligned size pass too?"


def _further_checks(reader: EvidenceReader, question: Question, edge: Edge) -> Iterator[tuple[int, str]]:
    """The most telling first. Each is chosen after the one before it has run."""
    coarse = question.values is None and binds_coarsely(reader, question)
    # Only along the prompt's length does a run's text change with the size, and a faint fault show by luck.
    if question.axis == "fill" and not coarse:
        yield from ((size, "is the edge sharp?") for size in neighbours(question, edge))
    small = max(question.smallest, question.good // 4)
    small = power_of_two_from(small) if coarse else small | 1
    if small < question.good:
        yield small, "does a small size pass?"
    while not coarse and (size := _in_widest_gap(reader, question, edge, _far(question))):
        yield size, "is there a band that passes?" if size > edge.first_bad else "is there a band that fails?"


def _in_widest_gap(reader: EvidenceReader, question: Question, edge: Edge, far: int) -> int | None:
    def weight(gap: tuple[int, int]) -> float:
        low, high = gap
        return (high - low) / (16 if low >= question.bad else 1)  # the range asked about matters most

    tried = {question.size_of(trial) or 0 for trial in reader.purposes}
    sizes = sorted(size for size in tried if question.good <= size <= far)
    outside_edge = (gap for gap in pairwise(sizes) if gap[1] <= edge.last_good or gap[0] >= edge.first_bad)
    gaps = [(low, high) for low, high in outside_edge if high - low > 1]
    # Only runs that should fail can show that the fault is flaky, so they get at least half.
    results = list(results_by_size(reader, question).values())
    if results.count(True) <= results.count(False):
        gaps = [gap for gap in gaps if gap[0] >= edge.first_bad] or gaps
    if not gaps:
        return None
    low, high = max(gaps, key=weight)
    margin = (high - low - 1) * 2 // 5
    return roundest(low + 1 + margin, high - 1 - margin)
