"""One decode step of a Llama model, with the inputs and states that Apple's engines expect.

It shares no code with transformers, which the oracle runs. Only the parameters' names are the same.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn

from kvcliff.export.architecture import Architecture

POSITION_AXIS = 3  # of a state: [layers, 1, kv_heads, capacity, head_dim]


class Norm(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(architecture.hidden_size))
        self.eps = architecture.norm_eps

    def forward(self, hidden: Tensor) -> Tensor:
        wide = hidden.float()  # the squares overflow fp16
        scale = torch.rsqrt((wide * wide).mean(-1, keepdim=True) + self.eps)
        return (wide * scale).to(hidden.dtype) * self.weight


class Mlp(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        outer, inner, bias = architecture.hidden_size, architecture.mlp_size, architecture.mlp_bias
        self.gate_proj = nn.Linear(outer, inner, bias)
        self.up_proj = nn.Linear(outer, inner, bias)
        self.down_proj = nn.Linear(inner, outer, bias)

    def forward(self, hidden: Tensor) -> Tensor:
        output: Tensor = self.down_proj(nn.functional.silu(self.gate_proj(hidden)) * self.up_proj(hidden))
        return output


class Attention(nn.Module):
    def __init__(self, architecture: Architecture, in_fp32: bool) -> None:
        super().__init__()
        hidden, bias = architecture.hidden_size, architecture.attention_bias
        self.kv_heads, self.head_dim, self.in_fp32 = architecture.kv_heads, architecture.head_dim, in_fp32
        self.q_proj = nn.Linear(hidden, architecture.heads * self.head_dim, bias)
        self.k_proj = nn.Linear(hidden, self.kv_heads * self.head_dim, bias)
        self.v_proj = nn.Linear(hidden, self.kv_heads * self.head_dim, bias)
        self.o_proj = nn.Linear(architecture.heads * self.head_dim, hidden, bias)

    def forward(
        self, hidden: Tensor, cos: Tensor, sin: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The last slot of `keys` and `values` is this token's. Returns the output and that slot."""
        # The queries that share a KV head are the rows of one product, so the cache is never repeated.
        grouped = (1, self.kv_heads, -1, self.head_dim)
        query = _rotated(self.q_proj(hidden).reshape(grouped), cos, sin)
        key = _rotated(self.k_proj(hidden).reshape(grouped), cos, sin)
        value = self.v_proj(hidden).reshape(grouped)

        length = keys.shape[2]
        dtype = torch.float32 if self.in_fp32 else hidden.dtype
        keys = keys.slice_scatter(key, 2, length - 1, length).to(dtype)
        values = values.slice_scatter(value, 2, length - 1, length).to(dtype)
        scores = (query.to(dtype) * self.head_dim**-0.5) @ keys.transpose(2, 3)
        mixed = scores.float().softmax(-1).to(dtype) @ values
        return self.o_proj(mixed.to(hidden.dtype).reshape(1, 1, -1)), key, value


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = heads.shape[-1] // 2
    real, imaginary = heads[..., :half], heads[..., half:]
    return torch.cat([real * cos - imaginary * sin, imaginary * cos + real * sin], -1)


class Block(nn.Module):
    def __init__(self, architecture: Architecture, attention_in_fp32: bool) -> None:
        super().__init__()
        self.input_layernorm = Norm(architecture)
        self.self_attn = Attention(architecture, attention_in_fp32)
        self.post_attention_layernorm = Norm(architecture)
        self.mlp = Mlp(architecture)

    def forward(
        self, hidden: Tensor, cos: Tensor, sin: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        attended, key, value = self.self_attn(self.input_layernorm(hidden), cos, sin, keys, values)
        hidden = hidden + attended
        return hidden + self.mlp(self.post_attention_layernorm(hidden)), key, value


class DecodeStep(nn.Module):
    frequencies: Tensor

    def __init__(self, architecture: Architecture, attention_in_fp32: bool) -> None:
        super().__init__()
        self.loops = architecture.loops
        self.embed_tokens = nn.Embedding(architecture.vocab_size, architecture.hidden_size)
        self.layers = nn.ModuleList(
            Block(architecture, attention_in_fp32) for _ in range(architecture.blocks)
        )
        self.norm = Norm(architecture)
        self.lm_head = nn.Linear(architecture.hidden_size, architecture.vocab_size, bias=False)
        frequencies = torch.tensor(architecture.rope_frequencies, dtype=torch.float32, device="cpu")
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(
        self, input_ids: Tensor, position_ids: Tensor, key_cache: Tensor, value_cache: Tensor
    ) -> Tensor:
        """`input_ids` is [1, 1]. `position_ids` is [1, n], where n counts this token too."""
        length = position_ids.shape[1]
        hidden = self.embed_tokens(input_ids)
        angles = position_ids.narrow(1, length - 1, 1).float() * self.frequencies
        cos, sin = angles.cos().to(hidden.dtype), angles.sin().to(hidden.dtype)

        keys = key_cache.narrow(POSITION_AXIS, 0, length)
        values = value_cache.narrow(POSITION_AXIS, 0, length)
        new_keys: list[Tensor] = []
        new_values: list[Tensor] = []
        for _ in range(self.loops):
            for block in self.layers:
                slot = len(new_keys)
                hidden, key, value = block(hidden, cos, sin, keys[slot], values[slot])
                new_keys.append(key)
                new_values.append(value)
            hidden = self.norm(hidden)

        # The CPU runtime copies a whole state for each write, so all layers are written at once.
        for cache, new in ((key_cache, new_keys), (value_cache, new_values)):
            cache.copy_(cache.slice_scatter(torch.stack(new), POSITION_AXIS, length - 1, length))
        logits: Tensor = self.lm_head(hidden)
        return logits
