"""Less garbage collection, for a process that does one job and ends. Standard library only."""

import atexit
import gc


def collect_rarely() -> None:
    """Torch makes millions of lasting objects, which the collector would walk many times, and at exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
