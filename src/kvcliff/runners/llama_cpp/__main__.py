from kvcliff.runners.llama_cpp import probe, run
from kvcliff.runners.sdk import serve

serve(probe, run)
