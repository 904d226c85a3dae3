"""A run's GPU readings, for people."""

from decimal import Decimal

from kvcliff.limits import MIB
from kvcliff.protocol import GpuUse


def is_over_limit(gpu: GpuUse) -> bool:
    return bool(gpu.recommended_bytes and (gpu.allocated_bytes or 0) > gpu.recommended_bytes)


def mib_words(size: int | None) -> str:
    return "unknown" if size is None else f"{Decimal(size) / MIB:,.1f} MiB"  # a float may overflow


def gpu_words(gpu: GpuUse) -> str:
    """Only what was read."""
    parts = [
        gpu.allocated_bytes is not None and f"{mib_words(gpu.allocated_bytes)} allocated",
        bool(gpu.recommended_bytes) and f"limit {mib_words(gpu.recommended_bytes)}",
        gpu.failed_buffers is not None and f"failed command buffers: {gpu.failed_buffers}",
        bool(gpu.first_error) and f'first error "{gpu.first_error}"',
    ]
    return ", ".join(part for part in parts if part) or "no reading"
