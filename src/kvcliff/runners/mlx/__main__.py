from kvcliff.runners.mlx import ENVIRONMENT, probe, run
from kvcliff.runners.sdk import serve

ENVIRONMENT.enter("kvcliff.runners.mlx")
serve(probe, run)
