"""How many bytes of weights a model must read to decode one token."""

from collections.abc import Mapping
from typing import Any

from kvcliff.records import Precision

_BYTES_PER_WEIGHT: dict[Precision, float] = {"fp32": 4, "fp16": 2, "int8": 1, "int4": 0.5}
_GATED_MLP = {
    "gemma", "gemma2", "gemma3_text", "granite", "llama", "mistral", "nanbeige", "olmo", "olmo2",
    "phi3", "qwen2", "qwen3", "smollm3",
}  # fmt: skip


def bytes_per_token(hf_config: Mapping[str, Any], precision: Precision) -> float | None:
    """A lower bound, or None for an architecture that is not known.

    Looped layers count once per loop. The head counts; the embedding table, of which one row is
    read, does not. Norms, biases, quantisation scales and the KV cache are left out.
    """
    try:
        weights = _gpt2(hf_config) if hf_config.get("model_type") == "gpt2" else _llama_like(hf_config)
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
    return weights * _BYTES_PER_WEIGHT[precision] if weights > 0 else None


def _gpt2(config: Mapping[str, Any]) -> int:
    hidden = int(config["n_embd"])
    block = 4 * hidden * hidden + 2 * hidden * int(config.get("n_inner") or 4 * hidden)
    return int(config["n_layer"]) * block + int(config["vocab_size"]) * hidden


def _llama_like(config: Mapping[str, Any]) -> int:
    gated = config.get("model_type") in _GATED_MLP or config.get("hidden_act") in ("silu", "swiglu")
    # Experts, latent attention and mixed layers read less than this formula says.
    unusual = ("expert", "lora_rank", "mamba", "linear_", "conv_")
    if not gated or any(word in key for key, value in config.items() if value for word in unusual):
        return 0
    hidden, heads = int(config["hidden_size"]), int(config["num_attention_heads"])
    head_dim = int(config.get("head_dim") or hidden // heads)
    kv_heads = int(config.get("num_key_value_heads") or heads)
    block = 2 * hidden * head_dim * (heads + kv_heads) + 3 * hidden * int(config["intermediate_size"])
    passes = int(config["num_hidden_layers"]) * int(config.get("num_loops") or 1)
    return passes * block + int(config["vocab_size"]) * hidden
