"""What the GPU's own readings say about memory pressure. It costs no runs."""

import re
from collections.abc import Callable, Sequence

from kvcliff.investigate.findings import Finding
from kvcliff.investigate.notebook import Notebook
from kvcliff.investigate.trials import Trial
from kvcliff.protocol import GpuUse
from kvcliff.reports.gpu import gpu_words, is_over_limit

# As Metal, CUDA, Vulkan, OpenCL and WebGPU word it.
_OUT_OF_MEMORY = re.compile(
    r"out.?of.?(device.?|host.?)?memory|(insufficient|not enough).?memory|\boom\b|allocation.?fail", re.I
)

Reading = tuple[Trial, GpuUse]


def weigh_readings(book: Notebook, by_ballast: Finding) -> Finding:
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
        return Finding(status, f"{why} {figures}", by_ballast.trials + trials)
    why = f"Every failing run with a reading {sign}, unlike those that pass. {figures}"
    if by_ballast.status == "supported":
        return Finding("supported", f"{by_ballast.why} {why}", by_ballast.trials + trials)
    return Finding("supported", why, trials)


def _readings(book: Notebook, outcome: str) -> list[Reading]:
    return [
        (trial, attempt.gpu)
        for trial in book.purposes
        for attempt in book.attempts(trial)
        if attempt.outcome == outcome and attempt.gpu and attempt.gpu != GpuUse()
    ]


def _ran_out(gpu: GpuUse) -> bool:
    return bool(_OUT_OF_MEMORY.search(gpu.first_error or ""))


def _separates(
    sign: Callable[[GpuUse], bool], failing: Sequence[Reading], passing: Sequence[Reading]
) -> bool:
    return all(sign(gpu) for _, gpu in failing) and not any(sign(gpu) for _, gpu in passing)


def _may_be_pressed(failing: GpuUse, passing: GpuUse | None) -> bool:
    """A pass under ballast excludes nothing if the GPU never held as much as in the run that fails."""
    held = (passing and passing.allocated_bytes) or 0
    return _ran_out(failing) or (is_over_limit(failing) and held < (failing.allocated_bytes or 0))
