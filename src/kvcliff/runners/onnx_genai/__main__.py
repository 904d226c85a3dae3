from kvcliff.runners.onnx_genai import ENVIRONMENT, probe, run
from kvcliff.runners.sdk import serve

ENVIRONMENT.enter("kvcliff.runners.onnx_genai")
serve(probe, run)
