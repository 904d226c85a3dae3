"""Makes the GGUF files and the outputs of `quantised_plan.py`, and keeps them on disk."""

import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import quantised_plan as plan
from huggingface_hub import snapshot_download
from outputs import CACHE, REPOSITORY
from tokenizers import Tokenizer

from kvcliff._util.files import write_json
from kvcliff._util.hashing import key_of
from kvcliff.models.forms.gguf_file import write_gguf
from kvcliff.models.oracle import worker
from kvcliff.models.oracle.data import Score, WeightsCheck
from kvcliff.runners.llama_cpp.server import _NO_PARSER, started

KEPT = CACHE.with_name("quantised")
_CHAT = (  # SmolLM2's template
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)


def program(name):
    found = shutil.which(name, path=REPOSITORY / ".venvs" / "llama-cpp" / "bin") or shutil.which(name)
    return found or sys.exit(f"{name} is missing. Run `scripts/env llama-cpp`.")


@cache
def checkpoint(model):
    repo, revision = plan.MODELS[model]
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(snapshot_download(repo, revision=revision, allow_patterns=files))


@cache
def _tokenizer(model):
    return Tokenizer.from_file(str(checkpoint(model) / "tokenizer.json"))


def prompt_ids(model, prompt):
    return tuple(_tokenizer(model).encode(_CHAT.format(prompt.text) if prompt.chat else prompt.text).ids)


def gguf_file(model, kind):
    """Quantised by llama.cpp's own program, from f16."""
    path = KEPT / f"{model}-{kind}" / "model.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        if kind == "f16":
            write_gguf(checkpoint(model), partial, "f16")
        else:
            command = [program("llama-quantize"), gguf_file(model, "f16"), partial, kind, "1"]
            subprocess.run(command, check=True, capture_output=True)
        partial.rename(path)
    return path


def generated(model, kind, setting, prompts):
    """Each prompt's greedy ids, and why they stopped. One server answers all, from an empty cache."""
    ids, flags = [prompt_ids(model, prompt) for prompt in prompts], plan.FLAGS[setting].split()
    path = KEPT / f"{model}-{kind}" / f"outputs-{key_of([ids, flags, plan.TOKENS])}.json"
    if not path.exists():
        print(f"Generating: {model} {kind}, {setting}", file=sys.stderr, flush=True)
        arguments = [*flags, "--log-disable"]
        with started(program("llama-server"), gguf_file(model, kind), plan.CAPACITY, arguments) as server:
            asked = {"n_predict": plan.TOKENS, "temperature": 0, "cache_prompt": False, "return_tokens": True}
            asked |= {"samplers": ["temperature"], "chat_parser": _NO_PARSER}
            answers = [server.call("/completion", {"prompt": each, **asked}) for each in ids]
        write_json(path, [[answer["tokens"], answer["stop_type"]] for answer in answers])
    return {
        prompt: (tuple(tokens), "eos" if stop == "eos" else "length")
        for prompt, (tokens, stop) in zip(prompts, json.loads(path.read_bytes()), strict=True)
    }


def scored(model, kind, texts, of_source):
    """The check of the bundle's weights, their score of each of `texts`, and the source's of `of_source`."""
    bundle = gguf_file(model, kind).parent
    paths = [
        {text: shelf / "scores" / f"{key_of(text)}.json" for text in wanted}
        for shelf, wanted in ((bundle, texts), (KEPT / model, of_source))
    ]
    by_own, by_source = (
        [
            {"prompt_ids": text[0], "token_ids": text[1], "out": path}
            for text, path in each.items()
            if not path.exists()
        ]
        for each in paths
    )
    check = bundle / "weights.json"
    if by_source or by_own:
        print(f"Scoring: {model} {kind}, {len(by_own)} outputs", file=sys.stderr, flush=True)
        own = {"form": "gguf", "folder": str(bundle), "out": check, "scores": by_own}
        worker.work({"source": checkpoint(model), "scores": by_source, "own": own if by_own else None})
    scores = [
        {text: Score.model_validate_json(path.read_bytes()) for text, path in each.items()} for each in paths
    ]
    return WeightsCheck.model_validate_json(check.read_bytes()), *scores
