"""Each runtime's ordinary way to generate, with no kvcliff in between. It runs in the release's Python."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

# From a prompt and a count, to that many greedy tokens and the scores that each was chosen from.
Generate = Callable[[list[int], int], tuple[list[int], np.ndarray]]


def transformers_generate(folder: Path, capacity: int, settings: dict[str, Any]) -> Generate:
    """`model.generate`, with a budget of `capacity`. Settings other than `autocast` are its arguments."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, torch_dtype=torch.float32).eval()
    torch.backends.mkldnn.enabled = False  # it prepares a bf16 kernel for each new shape, which is slow
    model.generation_config.eos_token_id = None
    arguments = {"do_sample": False, "pad_token_id": 0, "output_scores": True, "max_length": capacity}
    arguments |= {name: value for name, value in settings.items() if name != "autocast"}

    def generate(prompt: list[int], count: int) -> tuple[list[int], np.ndarray]:
        ids = torch.tensor([prompt])
        stop = transformers.StoppingCriteriaList(
            [lambda text, *_, **__: text.shape[1] >= len(prompt) + count]
        )
        with torch.autocast("cpu", torch.bfloat16, enabled=settings.get("autocast", False)):
            output = model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                stopping_criteria=stop,
                return_dict_in_generate=True,
                **arguments,
            )
        return output.sequences[0, len(prompt) :].tolist(), torch.cat(output.scores).float().numpy()

    return generate


def mlx_generate(folder: Path, capacity: int, settings: dict[str, Any]) -> Generate:
    """mlx-lm's `generate_step`, on the model's own cache."""
    import mlx.core as mx
    from mlx_lm import utils

    generate_step = getattr(utils, "generate_step", None) or import_module("mlx_lm.generate").generate_step
    mx.disable_compile()  # on a CPU it calls the C++ compiler for each new shape
    model, _ = utils.load_model(folder)

    def generate(prompt: list[int], count: int) -> tuple[list[int], np.ndarray]:
        ids, scores = zip(*generate_step(mx.array(prompt), model, max_tokens=count, **settings), strict=True)
        return list(ids), np.array(mx.stack(scores))

    return generate


def onnx_generate(folder: Path, capacity: int, settings: dict[str, Any]) -> Generate:
    """onnxruntime-genai's `Generator`, on what the same release's model builder makes."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime_genai as og

    built = folder / "onnx"
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu", "-p", "fp32"]
    places = ["-i", folder, "-o", built, "-c", folder / "cache"]
    subprocess.run([*builder, *places, "--extra_options", "hf_token=false"], stdout=sys.stderr, check=True)
    config = json.loads((built / "genai_config.json").read_text())
    config["model"]["decoder"]["session_options"]["intra_op_num_threads"] = 1
    config["search"]["min_length"] = capacity  # no end of sequence
    (built / "genai_config.json").write_text(json.dumps(config))
    model = og.Model(str(built))

    def generate(prompt: list[int], count: int) -> tuple[list[int], np.ndarray]:
        search = og.GeneratorParams(model)
        search.set_search_options(max_length=capacity, do_sample=False, **settings)
        generator, scores = og.Generator(model, search), []
        generator.append_tokens(prompt)
        for _ in range(count):
            scores.append(generator.get_logits()[0, -1].copy())
            generator.generate_next_token()
        return generator.get_sequence(0)[len(prompt) :].tolist(), np.array(scores)

    return generate


def llama_generate(folder: Path, capacity: int, settings: dict[str, Any]) -> Generate:
    """`llama-server`, which `settings` names. kvcliff only writes the GGUF and starts the server."""
    from kvcliff.models.forms.gguf_file import write_gguf
    from kvcliff.runners.llama_cpp.server import started

    write_gguf(folder, folder / "model.gguf")
    vocabulary = json.loads((folder / "config.json").read_text())["vocab_size"]
    running = contextlib.ExitStack()
    atexit.register(running.close)
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
    server = running.enter_context(started(settings["server"], folder / "model.gguf", capacity, exact))

    def generate(prompt: list[int], count: int) -> tuple[list[int], np.ndarray]:
        plain = {"temperature": 0, "ignore_eos": True, "cache_prompt": False, "n_probs": vocabulary}
        steps = server.call("/completion", {"prompt": prompt, "n_predict": count, **plain})
        rows = [
            sorted(step["top_logprobs"], key=itemgetter("id")) for step in steps["completion_probabilities"]
        ]
        scores = np.array([[each["logprob"] for each in row] for row in rows])
        return [step["id"] for step in steps["completion_probabilities"]], scores

    return generate


DRIVERS = {
    "transformers": transformers_generate,
    "mlx-lm": mlx_generate,
    "onnxruntime-genai": onnx_generate,
    "llama.cpp": llama_generate,
}
