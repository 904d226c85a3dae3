"""A GGUF that we write computes, in the real llama-server, what transformers computes from its source."""

import json

import pytest
import torch

from kvcliff.core.errors import KvcliffError
from kvcliff.models.forms.gguf_file import write_gguf
from kvcliff.runners import llama_cpp
from support import families
from support.programs import REPOSITORY, needs_path

SCALED = {"factor": 4.0, "original_max_position_embeddings": 32}
LLAMA3 = SCALED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LINEAR = {"rope_type": "linear", "factor": 4.0}
FIVE_LOCAL = {"num_hidden_layers": 6, "layer_types": 5 * ["sliding_attention"] + ["full_attention"]}
CASES = {
    "llama": ("llama", {"head_dim": 16, "attention_bias": True, "rope_scaling": LLAMA3}),
    "mistral": ("mistral", {"sliding_window": None, "rope_scaling": LINEAR}),
    "qwen2": ("qwen2", {"rope_scaling": SCALED | {"rope_type": "yarn"}, "max_position_embeddings": 128}),
    "qwen3": ("qwen3", {"head_dim": 16, "tie_word_embeddings": True}),
    "gemma2": ("gemma2", {"query_pre_attn_scalar": 3, "attn_logit_softcapping": 4.0}),
    "gemma3": ("gemma3_text", FIVE_LOCAL | {"query_pre_attn_scalar": 4, "rope_scaling": LINEAR}),
    "gemma3-other-pattern": ("gemma3_text", {"rope_local_base_freq": 50.0, "tie_word_embeddings": False}),
    "longrope": ("phi3", families.longrope(pairs=3) | {"partial_rotary_factor": 0.75}),
    "gpt2": ("gpt2", {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_llama_cpp_says_what_transformers_says(case, tmp_path):
    server = needs_path(REPOSITORY / ".venvs/llama-cpp/bin/llama-server", "run `scripts/env llama-cpp`")
    family, changes = CASES[case]
    model = families.build(family, **changes)
    for values in model.parameters():
        if values.ndim == 1:  # a norm's weight or a bias, which starts with no effect
            values += 0.3 * torch.randn_like(values)
        elif values is model.get_input_embeddings().weight is model.lm_head.weight:  # or it repeats itself
            values *= 0.1
    if family == "gpt2":
        model.transformer.wpe.weight *= 10  # or its text would loop
    model.save_pretrained(tmp_path / "source")
    write_gguf(tmp_path / "source", tmp_path / "bundle" / "model.gguf")
    prompt = families.random_ids(50)  # past the window, and past LongRoPE's switch
    request = {"bundle": tmp_path / "bundle", "prompt_ids": prompt, "tokens": 48, "capacity": 128}
    request |= {"strategy": "fixed", "temperature": 0, "turns": 1, "ballast_mib": 0}
    exact = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    said = llama_cpp.run({"server": str(server), "args": exact}, request)["token_ids"]

    logits = families.plain_logits(model, prompt + said)[len(prompt) - 1 : -1]
    assert len(set(said)) > 8
    assert (logits.amax(1) - logits[range(48), said]).max() < 0.005 * logits.std()


def test_the_same_checkpoint_gives_the_same_bytes(tiny_llama, tmp_path):
    first, second = (write_gguf(tiny_llama, tmp_path / name, "q8_0") for name in "ab")
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"model_type": "jamba"}, "not for jamba"),
        ({"rope_parameters": {"rope_type": "dynamic", "factor": 2}}, "rotary scaling dynamic"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2, "beta_fast": 8}}, "its own `beta_fast`"),
        ({"hidden_act": "relu"}, "activation relu"),
        ({"model_type": "qwen2", "head_dim": 2}, "all its heads together"),
    ],
)
def test_what_llama_cpp_would_compute_differently_is_not_written(tiny_llama, tmp_path, changes, complaint):
    config = json.loads((tiny_llama / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | changes))
    with pytest.raises(KvcliffError, match=complaint):
        write_gguf(tmp_path, tmp_path / "model.gguf")
    assert not (tmp_path / "model.gguf").exists()
