from kvcliff.runners.coreai_cpu import probe, run
from kvcliff.runners.sdk import serve

serve(probe, run)
