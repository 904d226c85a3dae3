"""Writes a Llama or GPT-2 checkpoint as a GGUF file, for tests and benchmarks of `llama-cpp`."""

import json
from pathlib import Path

import gguf
import numpy as np
from safetensors.torch import load_file

TYPES = {"f16": gguf.GGMLQuantizationType.F16, "q8_0": gguf.GGMLQuantizationType.Q8_0}


def write_gguf(checkpoint: Path, path: Path, kind: str) -> Path:
    config = json.loads((checkpoint / "config.json").read_text())
    weights = {
        name: value.float().numpy() for name, value in load_file(checkpoint / "model.safetensors").items()
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    family = config["model_type"]
    writer = gguf.GGUFWriter(path, family)
    layers, tensors = (_gpt2 if family == "gpt2" else _llama)(writer, config, weights)
    writer.add_block_count(layers)
    _vocabulary(writer, checkpoint, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[family.upper()], layers)
    for name, values in tensors:
        stored_as = names.get_name(name, try_suffixes=(".weight", ".bias"))
        values = np.ascontiguousarray(values)
        if values.ndim == 1 or "position_embd" in stored_as:
            writer.add_tensor(stored_as, values)
        else:
            writer.add_tensor(stored_as, gguf.quantize(values, TYPES[kind]), raw_dtype=TYPES[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _llama(writer, config, weights):
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config.get("rope_parameters", config)["rope_theta"]))

    def interleaved(name, values):
        """transformers rotates the two halves of a head, llama.cpp neighbouring pairs."""
        count = heads.get(name.split(".")[-2])
        return (
            values.reshape(count, 2, -1, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
            if count
            else values
        )

    return config["num_hidden_layers"], [
        (name, interleaved(name, values)) for name, values in weights.items()
    ]


def _gpt2(writer, config, weights):
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    return config["n_layer"], [
        (name, values.T if ".c_" in name else values)
        for name, values in weights.items()
        if not name.endswith(".attn.bias")  # the causal mask
    ]


def _vocabulary(writer, checkpoint, config):
    tokenizer = json.loads((checkpoint / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"] | {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    words = {number: word for word, number in ids.items()}
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    numbers = range(config["vocab_size"])
    merges = tokenizer["model"].get("merges") or ["a b"]  # a word-level vocabulary has none
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([words.get(number, f"unused{number}") for number in numbers])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in numbers]
    )
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
