"""Runs a checkpoint on Core AI's CPU runtime in each form of export, against the default form.

    python benchmarks/export_forms.py CHECKPOINT_FOLDER [FORM ...]

Prints, for each form, how many greedy tokens equal transformers' in fp32, and its speed as a ratio
to the first form's in the same run.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from kvcliff.config.export import ExportOptions
from kvcliff.config.targets import CoreAiCpuTarget
from kvcliff.models.export.worker import export
from kvcliff.runners.commands import runner_command

APPLE = {"ops": "composite", "state_writes": "per-layer", "query": "dynamic"}
FORMS = {
    "default": {},
    "transposed": {"layout": "transposed"},
    **{value: {key: value} for key, value in APPLE.items()},
    "apple": APPLE,
    "int4": {"weights": "int4"},
}
PROMPT, TOKENS, CAPACITY = "The capital of France is", 16, 1024


def run(source, options, prompt_ids, folder):
    job = {"source": source, "out": folder / "bundle", "name": "m", "hf_model_id": None, "hf_revision": None}
    started = time.process_time()
    export(job | {"options": ExportOptions(**options).model_dump()})
    export_s = time.process_time() - started
    request = {
        "run_id": "r", "bundle": str(job["out"]), "prompt_ids": prompt_ids, "tokens": TOKENS,
        "capacity": CAPACITY, "strategy": "fixed", "temperature": 0, "ballast_mib": 0, "turns": 1,
    }  # fmt: skip
    (folder / "request").write_text(json.dumps(request))
    runner = runner_command("cpu", CoreAiCpuTarget(runner="coreai-cpu"))
    subprocess.run([*runner, "run", folder / "request", folder / "result"], check=True, capture_output=True)
    size = sum(path.stat().st_size for path in job["out"].rglob("*.mlirb"))
    return json.loads((folder / "result").read_text()), export_s, size


def greedy(source, prompt_ids):
    model, ids = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32), list(prompt_ids)
    with torch.no_grad():
        for _ in range(TOKENS):
            ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
    return ids[len(prompt_ids) :]


def main(source, *forms):
    prompt_ids = AutoTokenizer.from_pretrained(source).encode(PROMPT)
    expected, first = greedy(source, prompt_ids), None
    for name in forms or FORMS:
        with tempfile.TemporaryDirectory() as folder:
            result, export_s, size = run(source, FORMS[name], prompt_ids, Path(folder))
        first = first or result["decode_s"]
        same = sum(ours == theirs for ours, theirs in zip(result["token_ids"], expected, strict=True))
        print(
            f"{name}: {same} of {TOKENS} tokens equal, {first / result['decode_s']:.1f}x the speed "
            f"({result['decode_s'] / (TOKENS - 1):.3f} s a token), {size / 1e6:.0f} MB, "
            f"exported in {export_s:.0f} CPU-seconds",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
