"""The oracle's peak memory with a bundle's own weights: `python benchmarks/accuracy/quantised_memory.py`.

Each job is a process of its own. It checks the Q4_K_M file against its source, and scores one output.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import quantised_outputs as outputs
import quantised_plan as plan
from run import table

from kvcliff.models.oracle import worker

LENGTHS = (48, 1024)


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def job(model, tokens):
    """The memory above that of the libraries, that of the fp32 weights, and the seconds."""
    sys.modules["torchao"] = None  # as in the worker
    import transformers

    from kvcliff.models.oracle.own import gguf_files, loading

    assert transformers.LlamaForCausalLM and gguf_files and loading
    source, bundle = outputs.checkpoint(model), outputs.gguf_file(model, "Q4_K_M").parent
    libraries, began = _peak_bytes(), time.process_time()
    with tempfile.TemporaryDirectory() as scratch:
        score = {"prompt_ids": [504, 3575], "token_ids": list(range(1000, 1000 + tokens))}
        check, out = Path(scratch, "check"), Path(scratch, "score")
        own = {"form": "gguf", "folder": str(bundle), "out": check, "scores": [score | {"out": out}]}
        worker.work({"source": source, "own": own})
        assert len(json.loads(out.read_bytes())["gaps"]) == tokens
    fp32_bytes = 2 * (source / "model.safetensors").stat().st_size  # the checkpoint is bf16
    return _peak_bytes() - libraries, fp32_bytes, time.process_time() - began


def main():
    rows = []
    for model in plan.MODELS:
        outputs.gguf_file(model, "Q4_K_M")
        for tokens in LENGTHS:
            printed = subprocess.check_output([sys.executable, __file__, model, str(tokens)])
            used, weights, seconds = json.loads(printed)
            share = f"{used / weights:.2f} ({used / 1e6:.0f} of {weights / 1e6:.0f} MB)"
            rows.append([model, tokens, share, f"{seconds:.0f}"])
    table(["Model", "Tokens", "Peak, against the fp32 weights", "Seconds of CPU"], rows)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(job(sys.argv[1], int(sys.argv[2]))))
    else:
        main()
