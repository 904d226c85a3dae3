"""Small checkpoints with random weights, which stand for a user's model."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

Config = dict[str, Any]
WINDOW, SWITCH = 128, 512
_WIDTH, _HEAD, _HEADS, _INNER, _VOCABULARY = 128, 64, 2, 128, 259


def _config(kind: str, name: str, **own: object) -> Config:
    """In the form of transformers 4, which every release here reads."""
    return {
        "model_type": kind,
        "architectures": [f"{name}ForCausalLM"],
        "hidden_size": _WIDTH,
        "head_dim": _HEAD,
        "intermediate_size": _INNER,
        "num_hidden_layers": 2,
        "num_attention_heads": _HEADS,
        "num_key_value_heads": 1,
        "vocab_size": _VOCABULARY,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-6,
        "rope_theta": 10000.0,
        "hidden_act": "silu",
        "tie_word_embeddings": False,
        "torch_dtype": "float32",
        "pad_token_id": 256,
        "bos_token_id": 257,
        "eos_token_id": 258,
    } | own


_GEMMA = {
    "hidden_act": "gelu_pytorch_tanh",
    "hidden_activation": "gelu_pytorch_tanh",
    "query_pre_attn_scalar": _HEAD,
    "sliding_window": WINDOW,
    "tie_word_embeddings": True,
}
_GEMMA2 = _GEMMA | {"attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0}
_GEMMA3 = _GEMMA | {
    "num_hidden_layers": 6,
    "sliding_window_pattern": 6,  # llama.cpp and ONNX Runtime's builder assume Google's
    "rope_theta": 1e6,
    "rope_local_base_freq": 1e4,
}
_LONGROPE = {
    "type": "longrope",
    "short_factor": [1.0] * (_HEAD // 2),
    "long_factor": np.geomspace(1, 8, _HEAD // 2).round(3).tolist(),
}
_LINEAR = {"rope_type": "linear", "factor": 8.0}
MODELS: dict[str, Config] = {
    "llama": _config("llama", "Llama"),
    "mistral": _config("mistral", "Mistral", sliding_window=WINDOW),
    "llama-linear": _config("llama", "Llama", rope_scaling=_LINEAR),
    "gemma2": _config("gemma2", "Gemma2", **_GEMMA2),
    "gemma2-long-window": _config("gemma2", "Gemma2", **_GEMMA2 | {"sliding_window": 4096}),
    "gemma3": _config("gemma3_text", "Gemma3", **_GEMMA3),
    "gemma3-linear": _config("gemma3_text", "Gemma3", **_GEMMA3, rope_scaling=_LINEAR),
    "phi3-window": _config("phi3", "Phi3", sliding_window=WINDOW, original_max_position_embeddings=4096),
    "phi3-longrope": _config("phi3", "Phi3", rope_scaling=_LONGROPE, original_max_position_embeddings=SWITCH),
}


def write(model: str, folder: Path) -> Path:
    """Writes one of `MODELS`, the same each time."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(MODELS[model], indent=1))
    save_file(_weights(MODELS[model]), folder / "model.safetensors", metadata={"format": "pt"})
    _write_tokenizer(folder)
    return folder


def _weights(config: Config) -> dict[str, np.ndarray]:
    kind, random = config["model_type"], np.random.default_rng(0)
    queries = _HEADS * _HEAD
    matrices = {"self_attn.o_proj": (_WIDTH, queries), "mlp.down_proj": (_WIDTH, _INNER)}
    if kind == "phi3":
        matrices["self_attn.qkv_proj"] = (queries + 2 * _HEAD, _WIDTH)
        matrices["mlp.gate_up_proj"] = (2 * _INNER, _WIDTH)
    else:
        matrices |= {f"self_attn.{x}_proj": (queries if x == "q" else _HEAD, _WIDTH) for x in "qkv"}
        matrices |= {f"mlp.{x}_proj": (_INNER, _WIDTH) for x in ("gate", "up")}
    norms = dict.fromkeys(["input_layernorm", "post_attention_layernorm"], _WIDTH)
    if is_gemma := kind.startswith("gemma"):
        norms |= dict.fromkeys(["pre_feedforward_layernorm", "post_feedforward_layernorm"], _WIDTH)
    if kind == "gemma3_text":
        norms |= dict.fromkeys(["self_attn.q_norm", "self_attn.k_norm"], _HEAD)

    def matrix(shape: tuple[int, int]) -> np.ndarray:
        return random.normal(0, shape[1] ** -0.5, shape)

    def norm(size: int) -> np.ndarray:
        return np.full(size, 0.0 if is_gemma else 1.0)  # Gemma adds 1

    weights = {"model.embed_tokens.weight": matrix((_VOCABULARY, _WIDTH)), "model.norm.weight": norm(_WIDTH)}
    if config["tie_word_embeddings"]:  # mixed signs, or the model would only repeat its last token
        weights["model.norm.weight"] += random.choice([0, -2], _WIDTH)
    else:
        weights["lm_head.weight"] = matrix((_VOCABULARY, _WIDTH))
    for layer in (f"model.layers.{index}" for index in range(config["num_hidden_layers"])):
        weights |= {f"{layer}.{name}.weight": matrix(shape) for name, shape in matrices.items()}
        weights |= {f"{layer}.{name}.weight": norm(size) for name, size in norms.items()}
    return {name: values.astype(np.float32) for name, values in weights.items()}


def _write_tokenizer(folder: Path) -> None:
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    # All ASCII, since llama-server gives no scores for a token that ends inside a character.
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    words = [splitter.pre_tokenize_str(chr(code))[0][0] for code in range(128)] + [
        f"w{n}" for n in range(128)
    ]
    tokenizer = Tokenizer(models.BPE({word: index for index, word in enumerate(words)}, []))
    tokenizer.pre_tokenizer = splitter
    tokenizer.decoder = decoders.ByteLevel()
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    tokenizer.add_special_tokens(list(special.values()))
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **special}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
