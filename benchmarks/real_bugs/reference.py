"""What the benchmark's checkpoints should compute: NumPy in float64, with no cache.

It shares no code with kvcliff or with any runtime. Each good release agrees with it, which tests it in turn.
"""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file


class Reference:
    """One checkpoint of checkpoints.py."""

    def __init__(self, folder: Path) -> None:
        self._config = json.loads((folder / "config.json").read_text())
        self._weights = {k: v.astype(np.float64) for k, v in load_file(folder / "model.safetensors").items()}
        self._kind = self._config["model_type"]
        self._is_gemma = self._kind.startswith("gemma")
        self._scaling = self._config.get("rope_scaling") or {}
        self._scheme = self._scaling.get("type") or self._scaling.get("rope_type")

    def logits(self, ids: list[int]) -> np.ndarray:
        """Row p is what follows `ids[: p + 1]`, as if the text ended there."""
        rows = self._forward(ids)
        switch = self._config.get("original_max_position_embeddings")
        if self._scheme == "longrope" and len(ids) > switch:
            rows[:switch] = self._forward(ids[:switch])
        return rows

    def _forward(self, ids: list[int]) -> np.ndarray:
        table = self._weights["model.embed_tokens.weight"]
        x = table[ids] * (table.shape[1] ** 0.5 if self._is_gemma else 1)
        for index in range(self._config["num_hidden_layers"]):
            layer = f"model.layers.{index}"
            mixed = self._attention(self._norm(x, f"{layer}.input_layernorm"), index)
            if self._is_gemma:
                x = x + self._norm(mixed, f"{layer}.post_attention_layernorm")
                fed = self._mlp(self._norm(x, f"{layer}.pre_feedforward_layernorm"), f"{layer}.mlp")
                x = x + self._norm(fed, f"{layer}.post_feedforward_layernorm")
            else:
                x = x + mixed
                x = x + self._mlp(self._norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp")
        rows = self._norm(x, "model.norm") @ self._weights.get("lm_head.weight", table).T
        return self._capped(rows, "final_logit_softcapping")

    def _attention(self, x: np.ndarray, index: int) -> np.ndarray:
        name, size = f"model.layers.{index}.self_attn", self._config["head_dim"]
        if self._kind == "phi3":
            q, k, v = np.split(self._linear(x, f"{name}.qkv_proj"), [-2 * size, -size], axis=1)
        else:
            q, k, v = (self._linear(x, f"{name}.{part}_proj") for part in "qkv")
        q = q.reshape(len(x), -1, size).swapaxes(0, 1)  # all heads share one key and one value
        if self._kind == "gemma3_text":
            q, k = self._norm(q, f"{name}.q_norm"), self._norm(k, f"{name}.k_norm")
        sees_all = self._is_gemma and (index + 1) % self._config.get("sliding_window_pattern", 2) == 0
        window = None if sees_all else self._config.get("sliding_window")
        frequencies, gain = self._rotary(len(x), is_local=self._kind == "gemma3_text" and bool(window))
        turns = gain * np.exp(1j * np.outer(np.arange(len(x)), frequencies))
        q, k = ((part[..., : size // 2] + 1j * part[..., size // 2 :]) * turns for part in (q, k))
        scores = self._capped((q @ k.conj().T).real / size**0.5, "attn_logit_softcapping")
        distance = np.subtract.outer(np.arange(len(x)), np.arange(len(x)))
        shares = np.exp(scores) * ((distance >= 0) & (distance < (window or len(x))))
        mixed = shares @ v / shares.sum(axis=-1, keepdims=True)
        return self._linear(mixed.swapaxes(0, 1).reshape(len(x), -1), f"{name}.o_proj")

    def _rotary(self, length: int, is_local: bool) -> tuple[np.ndarray, float]:
        """Radians for each position, and the factor on queries and keys."""
        config, scaling, size = self._config, self._scaling, self._config["head_dim"]
        base = config["rope_local_base_freq" if is_local else "rope_theta"]
        pairs = np.arange(size // 2)
        plain = base ** (-2 * pairs / size)
        if is_local or not scaling:
            return plain, 1.0
        if self._scheme == "linear":
            return plain / scaling["factor"], 1.0
        trained = config["original_max_position_embeddings"]
        gain = (1 + np.log(config["max_position_embeddings"] / trained) / np.log(trained)) ** 0.5
        return plain / scaling["long_factor" if length > trained else "short_factor"], gain

    def _mlp(self, x: np.ndarray, name: str) -> np.ndarray:
        if self._kind == "phi3":
            gate, up = np.split(self._linear(x, f"{name}.gate_up_proj"), 2, axis=1)
        else:
            gate, up = self._linear(x, f"{name}.gate_proj"), self._linear(x, f"{name}.up_proj")
        # GELU's tanh form and SiLU are both a value times a logistic function.
        slope = (8 / np.pi) ** 0.5 * (gate + 0.044715 * gate**3) if self._is_gemma else gate
        return self._linear(gate / (1 + np.exp(-slope)) * up, f"{name}.down_proj")

    def _linear(self, x: np.ndarray, name: str) -> np.ndarray:
        return x @ self._weights[f"{name}.weight"].T

    def _norm(self, x: np.ndarray, name: str) -> np.ndarray:
        scale = self._weights[f"{name}.weight"] + self._is_gemma
        return scale * x / np.sqrt((x**2).mean(axis=-1, keepdims=True) + self._config["rms_norm_eps"])

    def _capped(self, x: np.ndarray, key: str) -> np.ndarray:
        cap = self._config.get(key)
        return cap * np.tanh(x / cap) if cap else x
