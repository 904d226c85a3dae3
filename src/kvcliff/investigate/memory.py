"""Separates memory pressure by ballast: does a trial that passes fail with less memory free?"""

import math

from kvcliff.investigate.findings import Finding
from kvcliff.investigate.notebook import Notebook
from kvcliff.investigate.question import Question
from kvcliff.investigate.trials import Trial
from kvcliff.limits import MIB

LEAST_SMALL_MIB = 16
LEAST_LARGE_MIB = 256  # memory is handed out in large blocks, which a small ballast may not cross
UNKNOWN_BYTES_PER_POSITION = MIB  # more than the cache of any model that fits a phone


def press(book: Notebook, question: Question, passing: Trial, *, positions: int) -> Finding:
    """`passing` holds at most `positions` fewer positions of state than a trial that fails.

    A large ballast that changes nothing excludes the cause. One that breaks the trial proves
    little, as it may bring on a second fault, so support needs a ballast as small as the gap.
    """
    gap = _state_mib(question, positions)
    large_mib = max(LEAST_LARGE_MIB, 2 * gap if question.shape else gap)
    large = _with_ballast(passing, large_mib)
    large_fails = book.fails(large, "does ballast move the edge?", retry=False)
    if large_fails is False:
        why = f"{passing} still passes with {large_mib} MiB of ballast, more than the failing run adds."
        return Finding("excluded", why, (passing, large))

    small_mib = max(LEAST_SMALL_MIB, gap if question.shape else 0)
    small = _with_ballast(passing, small_mib)
    small_fails = book.fails(small, "does a small ballast move it too?", retry=False)
    if small_fails and book.may_be_another_fault(small, question.at(question.bad)):
        return Finding("open", f"{small} crashed or hung, which may be another fault.", (passing, small))
    if small_fails and _holds(book, passing, small):
        why = f"{passing} passes, and fails with only {small_mib} MiB of ballast."
        return Finding("supported", why, (passing, small))
    if large_fails is None:
        return Finding("open", f"{book.remark(large)}.", (large,))
    why = f"{passing} fails with {large_mib} MiB of ballast, but that much may cause a second fault."
    return Finding("open", why, (passing, large))


def _holds(book: Notebook, passing: Trial, pressed: Trial) -> bool:
    """A flaky trial that had only been lucky would look just like one that ballast broke."""
    purpose = "confirm the cause"
    if not (book.passes(passing, purpose, times=3) and book.fails(pressed, purpose, times=2)):
        return False
    book.repeat_with_spare_runs([passing], up_to=4)
    return True


def _state_mib(question: Question, positions: int) -> int:
    shape = question.shape
    each = 2 * shape.elements * shape.element_bytes if shape else UNKNOWN_BYTES_PER_POSITION
    return math.ceil(positions * each / MIB)


def _with_ballast(trial: Trial, mib: int) -> Trial:
    return trial.but(ballast_mib=trial.settings.ballast_mib + mib)
