"""Finding the edge: checking both ends, narrowing them to adjacent sizes, and looking on for bands."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise

from kvcliff.analysis.investigate.evidence import EvidenceReader
from kvcliff.analysis.investigate.findings import Edge
from kvcliff.analysis.investigate.question import Question
from kvcliff.analysis.investigate.sizes import (
    alignment,
    halvings,
    middle,
    power_of_two_from,
    powers_of_two,
    roundest,
)


class NoEdge(Exception):
    """The ends are not good and bad. The message says what to do."""


def reproduce(book: EvidenceReader, asked: Question) -> Question:
    """The question under the first conditions that make its bad end fail."""
    end = asked.at(asked.bad)
    if book.fails(end, "check the bad end") is None and book.count(end, "unclear"):
        book.fails(asked.at(asked.good), "check the good end")  # the judge can compare the two
    for question in _variations(asked):
        if book.fails(question.at(question.bad), "bring the fault out another way"):
            return question
    if book.passes(end, "check the bad end", times=3):
        raise NoEdge(
            f"The bad end is not bad: {end} passes, and no other condition tried makes it fail. "
            "Give a --bad size at which the fault shows."
        )
    raise NoEdge(
        f"The bad end was not shown to be bad: {book.remark(end)}. "
        "Give another --bad size, or --count-as-bad suspect if a suspect output is the fault."
    )


def check_good_end(book: EvidenceReader, question: Question) -> None:
    """Raises `NoEdge` unless the good end passes."""
    end = question.at(question.good)
    fails = book.fails(end, "check the good end")
    if fails is None:
        raise NoEdge(f"The good end was not shown to be good: {book.remark(end)}. Give another --good size.")
    if fails:
        book.fails(end, "check the good end", times=3)  # it may be flaky
        other = ", or try --axis capacity" if question.axis == "fill" else ""
        raise NoEdge(f"The good end is not good: {end} fails. Give a smaller --good size{other}.")


def _variations(asked: Question) -> Iterator[Question]:
    yield asked
    growing = asked.but(strategy="growing")
    yield growing
    if asked.abilities.lacking(growing.base):  # the conditions below are then tried without it
        growing = asked
    yield asked.but(temperature=asked.temperature)
    longest = asked.bad - asked.base.tokens
    if asked.axis == "capacity" and asked.may_change_axis and asked.good < longest:
        yield replace(asked.but(capacity=asked.bad), axis="fill", bad=longest)
    yield growing.but(temperature=asked.temperature)
    if asked.base.tokens > 1:
        yield growing.but(turns=2)
    if asked.has_compile_cache:
        yield asked.but(compile_cache="evicted")


MOST_UNDECIDED = 6  # sizes that stay suspect, before a range is left as it is


def find_edge(book: EvidenceReader, question: Question, *, keep_spare: int) -> Edge:
    """Finds the edge: at the predicted places while runs are to spare, and then by bisection."""
    low, high = question.good, question.bad
    for place, purpose in _predictions(question):
        for size in (place, place - 1):
            affordable = book.spare > halvings(low, high) + keep_spare
            if low < size < high and place <= high and affordable and not binds_coarsely(book, question):
                fails = book.fails(question.at(size), purpose, retry=False)
                if fails is not None:
                    low, high = (low, size) if fails else (size, high)
    return bisect(book, question, low, high)


def bisect(book: EvidenceReader, question: Question, low: int, high: int) -> Edge:
    """Narrows a passing and a failing size as far as it can, stepping round sizes that decide nothing."""
    undecided: list[int] = []
    while high - low > 1 and len(undecided) < MOST_UNDECIDED:
        if binds_coarsely(book, question):
            size = roundest(low + 1, high - 1)
            if size in undecided:  # then it will not bind a less round one either
                break
        else:
            inside = sorted(each for each in undecided if low < each < high)
            start, end = max(pairwise([low, *inside, high]), key=lambda gap: gap[1] - gap[0])
            if end - start == 1:
                break
            size = middle(start, end)
        fails = book.fails(question.at(size), "bisect", retry=False)
        if fails is None:
            undecided.append(size)
        else:
            low, high = (low, size) if fails else (size, high)
    return Edge(low, high)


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
SURVEY_STEPS = 4
EXCEPTION_REPEATS = 4  # a flaky fault looks like a band until its runs are repeated


def look_beyond(
    book: EvidenceReader, question: Question, edge: Edge, *, keep_spare: int, at_least: int = 0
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


def lowest_edge(book: EvidenceReader, question: Question) -> Edge:
    """Looks below the edge that was found for another, as a fault that is not monotone may have."""
    first_bad = _edge_seen(book, question).first_bad
    for size in _spread(question.good, first_bad, SURVEY_STEPS):
        if book.fails(question.at(size), "look for a lower edge", retry=False):
            break
    lowest = _edge_seen(book, question).first_bad
    if lowest < first_bad:
        # From the good end again: if only round sizes fail, an odd one that passed proves nothing.
        bisect(book, question, question.good, lowest)
    return _edge_seen(book, question)


def results_by_size(book: EvidenceReader, question: Question) -> dict[int, bool]:
    """Whether each decided size on the axis fails, smallest first."""
    sized = ((question.size_of(trial), fails) for trial, fails in book.results.items())
    return dict(sorted((size, fails) for size, fails in sized if size is not None))


def describe_pattern(seen: dict[int, bool], first_bad: int) -> str:
    """Words for a fault that is not monotone: where it fails, and any rule of alignment."""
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


def _edge_seen(reader: EvidenceReader, question: Question) -> Edge:
    seen = results_by_size(reader, question)
    first_bad = min(size for size, fails in seen.items() if fails and size > question.good)
    return Edge(max(size for size, fails in seen.items() if not fails and size < first_bad), first_bad)


def _spread(low: int, high: int, steps: int) -> list[int]:
    """Round sizes, one from each of `steps` equal parts of the range."""
    cuts = [low + 1 + (high - low - 1) * step // steps for step in range(steps + 1)]
    return [roundest(start, end - 1) for start, end in pairwise(cuts) if start < end]


def _checks(reader: EvidenceReader, question: Question, edge: Edge) -> Iterator[tuple[int, str]]:
    """The most telling first. Each is chosen after the one before it has run."""

    def above() -> list[int]:
        return [size for size in results_by_size(reader, question) if size >= edge.first_bad]

    far = min(question.largest, power_of_two_from(question.bad * 3 // 2))
    coarse = binds_coarsely(reader, question)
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
    while not coarse and (size := _in_widest_gap(reader, question, edge, far)):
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
