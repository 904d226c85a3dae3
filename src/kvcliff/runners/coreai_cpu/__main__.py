import os
import sys

from kvcliff.runners.coreai_cpu import probe, run
from kvcliff.runners.sdk import serve

serve(probe, run)
# A thread of the runtime that outlives Python's shutdown aborts the process, which would read as a crash.
sys.stdout.flush()
os._exit(0)
