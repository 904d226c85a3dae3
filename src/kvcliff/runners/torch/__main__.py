from kvcliff.runners.sdk import serve
from kvcliff.runners.torch import probe, run

serve(probe, run)
