"""Narrows a good and a bad size down to adjacent ones."""

from collections.abc import Iterator
from itertools import pairwise

from kvcliff.investigate.findings import Edge
from kvcliff.investigate.notebook import Notebook
from kvcliff.investigate.question import Question
from kvcliff.investigate.sizes import halvings, middle, powers_of_two, roundest

MOST_UNDECIDED = 6  # sizes that stay suspect, before a range is left as it is


def find_edge(book: Notebook, question: Question, *, keep_spare: int) -> Edge:
    """Tries the predicted places while a whole bisection and `keep_spare` runs still fit."""
    low, high = question.good, question.bad
    for place, purpose in _predictions(question):
        for size in (place, place - 1):
            affordable = book.spare > halvings(low, high) + keep_spare
            if low < size < high and place <= high and affordable and not binds_coarsely(book, question):
                fails = book.fails(question.at(size), purpose, retry=False)
                if fails is not None:
                    low, high = (low, size) if fails else (size, high)
    return bisect(book, question, low, high)


def bisect(book: Notebook, question: Question, low: int, high: int) -> Edge:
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


def binds_coarsely(book: Notebook, question: Question) -> bool:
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
