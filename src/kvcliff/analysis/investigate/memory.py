"""Separating memory pressure, by ballast and by the GPU's own readings."""

import math
import re
from collections.abc import Callable, Sequence

from kvcliff.analysis.investigate.evidence import EvidenceReader, Trial
from kvcliff.analysis.investigate.findings import CauseFinding
from kvcliff.analysis.investigate.question import Question
from kvcliff.config.limits import MIB
from kvcliff.core.protocol import GpuUse
from kvcliff.report.labels import gpu_words, is_over_limit

LEAST_SMALL_MIB = 16
LEAST_LARGE_MIB = 256  # memory is handed out in large blocks, which a small ballast may not cross
UNKNOWN_BYTES_PER_POSITION = MIB  # more than the cache of any model that fits a phone


def try_with_ballast(
    book: EvidenceReader, question: Question, passing: Trial, *, positions: int
) -> CauseFinding:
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
        return CauseFinding("excluded", why, (passing, large))

    small_mib = max(LEAST_SMALL_MIB, gap if question.shape else 0)
    small = _with_ballast(passing, small_mib)
    small_fails = book.fails(small, "does a small ballast move it too?", retry=False)
    if small_fails and book.may_be_another_fault(small, question.at(question.bad)):
        return CauseFinding("open", f"{small} crashed or hung, which may be another fault.", (passing, small))
    if small_fails and _holds(book, passing, small):
        why = f"{passing} passes, and fails with only {small_mib} MiB of ballast."
        return CauseFinding("supported", why, (passing, small))
    if large_fails is None:
        return CauseFinding("open", f"{book.remark(large)}.", (large,))
    why = f"{passing} fails with {large_mib} MiB of ballast, but that much may cause a second fault."
    return CauseFinding("open", why, (passing, large))


def _holds(book: EvidenceReader, passing: Trial, pressed: Trial) -> bool:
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


# As Metal, CUDA, Vulkan, OpenCL and WebGPU word it.
_OUT_OF_MEMORY = re.compile(
    r"out.?of.?(device.?|host.?)?memory|(insufficient|not enough).?memory|\boom\b|allocation.?fail", re.I
)

GpuReading = tuple[Trial, GpuUse]


def weigh_readings(book: EvidenceReader, by_ballast: CauseFinding) -> CauseFinding:
    """`memory-pressure`, from what ballast showed and from every run's `gpu`."""
    # Ballast may be taken outside the GPU's count, so a run that it broke need not show the limit.
    least_ballast = min(trial.settings.ballast_mib for trial in book.purposes)
    failing = [each for each in _readings(book, "bad") if each[0].settings.ballast_mib == least_ballast]
    passing = _readings(book, "good")
    own = [each for each in failing if each[0].is_plain]
    if not own:
        return by_ballast
    lowest = min(own, key=lambda each: (each[1].allocated_bytes or 0, each[0].settings.capacity))
    highest = max(passing, key=lambda each: each[1].allocated_bytes or 0, default=None)
    shown = [each for each in (highest, lowest) if each]
    figures = " ".join(f"At {trial}: {gpu_words(gpu)}." for trial, gpu in shown)
    trials = tuple(trial for trial, _ in shown)

    measured = any(gpu.allocated_bytes is not None and gpu.recommended_bytes for _, gpu in passing)
    if _separates(_ran_out, failing, passing):
        sign = "reports that the GPU ran out of memory"
    elif measured and _separates(lambda gpu: _ran_out(gpu) or is_over_limit(gpu), failing, passing):
        sign = "is over the GPU's memory limit or out of memory"
    else:
        status = by_ballast.status
        if status == "excluded" and _may_be_pressed(lowest[1], highest and highest[1]):
            status = "open"
        why = f"{by_ballast.why} The GPU's readings do not separate the failing runs from the passing ones."
        return CauseFinding(status, f"{why} {figures}", by_ballast.trials + trials)
    why = f"Every failing run with a reading {sign}, unlike those that pass. {figures}"
    if by_ballast.status == "supported":
        return CauseFinding("supported", f"{by_ballast.why} {why}", by_ballast.trials + trials)
    return CauseFinding("supported", why, trials)


def _readings(book: EvidenceReader, outcome: str) -> list[GpuReading]:
    return [
        (trial, attempt.gpu)
        for trial in book.purposes
        for attempt in book.attempts(trial)
        if attempt.outcome == outcome and attempt.gpu and attempt.gpu != GpuUse()
    ]


def _ran_out(gpu: GpuUse) -> bool:
    return bool(_OUT_OF_MEMORY.search(gpu.first_error or ""))


def _separates(
    sign: Callable[[GpuUse], bool], failing: Sequence[GpuReading], passing: Sequence[GpuReading]
) -> bool:
    return all(sign(gpu) for _, gpu in failing) and not any(sign(gpu) for _, gpu in passing)


def _may_be_pressed(failing: GpuUse, passing: GpuUse | None) -> bool:
    """A pass under ballast excludes nothing if the GPU never held as much as in the run that fails."""
    held = (passing and passing.allocated_bytes) or 0
    return _ran_out(failing) or (is_over_limit(failing) and held < (failing.allocated_bytes or 0))
