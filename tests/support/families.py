"""Tiny random checkpoints of many families. As a program it holds the oracle to plain passes of each.

`python families.py FOLDER [FAMILY...]` prints a line of JSON for each family that its transformers has.
It needs neither pytest nor pydantic, so it runs in the interpreter of envs/transformers4.txt too.
"""

import json
import random
import sys
from pathlib import Path

import torch
import transformers

VOCABULARY, WINDOW, SWITCH = 96, 24, 40
PLAIN = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
HEADS = PLAIN | {"head_dim": 8}
SLIDING = HEADS | {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
MAMBA = {
    name: PLAIN[name] for name in ("vocab_size", "hidden_size", "num_hidden_layers", "initializer_range")
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LINEAR = HEADS | {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "image_size": 28, "patch_size": 14}
TOWER = VISION | {"num_hidden_layers": 1, "num_attention_heads": 2}


def longrope(switch=SWITCH, pairs=4):
    factors = {"short_factor": [1.0] * pairs, "long_factor": [2.0 + 3 * each for each in range(pairs)]}
    return PLAIN | {
        "original_max_position_embeddings": switch,
        "rope_scaling": {"type": "longrope"} | factors,
    }


# Name: the model type, and its config.
FAMILIES = {
    kind: (kind, config)
    for kind, config in {
        **dict.fromkeys(("llama", "qwen2", "phi", "phi3", "olmo2", "granite", "cohere", "stablelm"), PLAIN),
        **dict.fromkeys(("gpt_neox", "smollm3"), PLAIN),
        **dict.fromkeys(("qwen3", "gemma"), HEADS),
        **dict.fromkeys(("mistral", "starcoder2"), PLAIN | {"sliding_window": WINDOW}),
        **dict.fromkeys(("gemma2", "gemma3_text"), SLIDING),
        **dict.fromkeys(("mamba", "falcon_mamba"), MAMBA),
        "gpt2": MAMBA | {"n_head": 4},
        "opt": PLAIN | {"ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.3},
        "falcon": MAMBA | {"num_attention_heads": 4},
        "mixtral": PLAIN | {"num_local_experts": 4},
        "qwen3_moe": HEADS | EXPERTS,
        "jamba": PLAIN
        | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2, "use_mamba_kernels": False},
        "lfm2": PLAIN | {"layer_types": ["conv", "full_attention"]},
        "qwen3_next": LINEAR | EXPERTS | {"shared_expert_intermediate_size": 16},
        "qwen3_5_text": LINEAR | {"head_dim": 32},
        "gemma3": {"text_config": SLIDING, "vision_config": TOWER, "mm_tokens_per_image": 4},
        "mistral3": {
            "text_config": HEADS | {"model_type": "mistral"},
            "vision_config": TOWER | {"model_type": "pixtral", "head_dim": 8},
        },
        "qwen3_vl": {
            "text_config": HEADS | {"rope_scaling": {"rope_type": "default", "mrope_section": [2, 1, 1]}},
            "vision_config": VISION
            | {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": []},
        },
    }.items()
} | {"longrope": ("phi3", longrope())}
WRAPPERS = ("gemma3", "mistral3", "qwen3_vl")


def build(family, **changes):
    """In fp32, with weights that bf16 holds exactly. It is never loaded, so no loader can have spoilt it."""
    kind, fields = FAMILIES[family]
    config = transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(fields | changes)))
    auto = transformers.AutoModelForImageTextToText if kind in WRAPPERS else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    model = auto.from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.copy_(parameter.bfloat16())
    return model


def write(family, folder, dtype=torch.float32, **changes):
    build(family, **changes).to(dtype).save_pretrained(folder)
    return folder


def random_ids(count, seed=0):
    return random.Random(seed).choices(range(1, VOCABULARY), k=count)


def plain_logits(model, ids):
    return model(input_ids=torch.tensor([ids]), use_cache=False).logits[0]


def plain_greedy(model, prompt, tokens):
    """By the model's definition: one whole pass for each token."""
    ids = list(prompt)
    for _ in range(tokens):
        ids.append(int(plain_logits(model, ids)[-1].argmax()))
    return ids[len(prompt) :]


def compare(family, folder):
    """The oracle on a bf16 checkpoint, over two chunks and every turning point."""
    from kvcliff.models.oracle.loading import load_fp32
    from kvcliff.models.oracle.reading import CHUNK, Reader
    from kvcliff.models.oracle.scoring import Scorer

    model, loaded = build(family), load_fp32(write(family, folder, torch.bfloat16), trust_remote_code=False)
    prompt, ids, oracle = random_ids(SWITCH - 2), random_ids(CHUNK + 9, seed=1), Scorer(loaded)
    text = prompt + ids
    logits = torch.cat([plain_logits(model, text[:SWITCH]), plain_logits(model, text)[SWITCH:]])
    logits = logits[len(prompt) - 1 : -1]
    gaps = logits.amax(1) - logits[range(len(ids)), ids]
    return {
        "family": family,
        "reference": oracle.reference(prompt, 5)["token_ids"] == plain_greedy(model, prompt, 5),
        "error": float((torch.tensor(oracle.score(prompt, ids)["gaps"]) - gaps).abs().max()),
        "way": way_of(Reader(loaded), len(text)) if family != "longrope" else None,
    }


def way_of(reader, length):
    reader.check(length)
    return reader.way.name


if __name__ == "__main__":
    for name in sys.argv[2:] or FAMILIES:
        if FAMILIES[name][0] in transformers.CONFIG_MAPPING:
            print(json.dumps(compare(name, Path(sys.argv[1]) / name)), flush=True)
