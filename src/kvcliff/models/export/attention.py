"""Attention over a KV cache: for one token, for any number, and as Core AI's named operations."""

from __future__ import annotations

from collections.abc import Callable

import torch
from coreai_torch.composite_ops import SDPA, RoPE
from torch import Tensor, nn

from kvcliff.models.export.architecture import Architecture
from kvcliff.models.export.form import PLAIN, Form

# Writes new keys and values into the states, and reads back all that the layer holds.
Store = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class Attention(nn.Module):
    """Attention for one new token over the cache."""

    def __init__(self, architecture: Architecture, in_fp32: bool, form: Form = PLAIN) -> None:
        super().__init__()
        hidden, bias = architecture.hidden_size, architecture.attention_bias
        self.kv_heads, self.head_dim, self.in_fp32 = architecture.kv_heads, architecture.head_dim, in_fp32
        self.padding = form.state_width(self.head_dim) - self.head_dim
        self.q_proj = nn.Linear(hidden, architecture.heads * self.head_dim, bias)
        self.k_proj = nn.Linear(hidden, self.kv_heads * self.head_dim, bias)
        self.v_proj = nn.Linear(hidden, self.kv_heads * self.head_dim, bias)
        self.o_proj = nn.Linear(architecture.heads * self.head_dim, hidden, bias)

    def forward(
        self,
        hidden: Tensor,
        cos: Tensor,
        sin: Tensor,
        keys: Tensor,
        values: Tensor,
        positions: Tensor | None = None,
        store: Store | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The layer's output, and the new keys and values, which take the cache's last slots."""
        query = self._padded(self._rotated(self._split(self.q_proj(hidden)), cos, sin, positions))
        key = self._padded(self._rotated(self._split(self.k_proj(hidden)), cos, sin, positions))
        value = self._padded(self._split(self.v_proj(hidden)))

        if store:
            keys, values = store(key, value)
        else:
            length = keys.shape[2]
            keys = keys.slice_scatter(key, 2, length - key.shape[2], length)
            values = values.slice_scatter(value, 2, length - key.shape[2], length)
        dtype = torch.float32 if self.in_fp32 else hidden.dtype
        mixed = self._attend(query.to(dtype), keys.to(dtype), values.to(dtype)).to(hidden.dtype)
        return self.o_proj(self._joined(mixed[..., : self.head_dim] if self.padding else mixed)), key, value

    def _padded(self, heads: Tensor) -> Tensor:
        """Channels of zero add nothing to a score."""
        return nn.functional.pad(heads, (0, self.padding)) if self.padding else heads

    def _split(self, projected: Tensor) -> Tensor:
        # The queries that share a KV head are the rows of one product, so the cache is never repeated.
        return projected.reshape(1, self.kv_heads, -1, self.head_dim)

    def _joined(self, heads: Tensor) -> Tensor:
        return heads.reshape(1, 1, -1)

    def _rotated(self, heads: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None) -> Tensor:
        half = self.head_dim // 2
        real, imaginary = heads[..., :half], heads[..., half:]
        return torch.cat([real * cos - imaginary * sin, imaginary * cos + real * sin], -1)

    def _attend(self, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        scores: Tensor = (query * self.head_dim**-0.5) @ keys.transpose(2, 3)
        return scores.float().softmax(-1).to(query.dtype) @ values


class CausalAttention(Attention):
    """Attention for any number of new tokens, each of which sees only those before it."""

    def _split(self, projected: Tensor) -> Tensor:
        heads = projected.shape[2] // self.head_dim
        return torch.unflatten(projected, 2, (heads, self.head_dim)).transpose(1, 2)

    def _joined(self, heads: Tensor) -> Tensor:
        return heads.transpose(1, 2).flatten(2)

    def _attend(self, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        new, length = query.shape[2], keys.shape[2]
        grouped = torch.unflatten(query, 1, (self.kv_heads, query.shape[1] // self.kv_heads))
        scores: Tensor = (grouped * self.head_dim**-0.5) @ keys.transpose(2, 3).unsqueeze(2)
        later = torch.arange(length) > torch.arange(length - new, length)[:, None]
        shares = scores.float().masked_fill(later, torch.finfo(torch.float32).min).softmax(-1)
        return (shares.to(query.dtype) @ values.unsqueeze(2)).flatten(1, 2)


class CompositeAttention(CausalAttention):
    """Attention through Core AI's named SDPA and RoPE, for which a runtime has its own kernels."""

    def __init__(self, architecture: Architecture, in_fp32: bool, form: Form = PLAIN) -> None:
        super().__init__(architecture, in_fp32, form)
        self.sdpa = SDPA(scale=self.head_dim**-0.5 if self.padding else None, is_causal=True)
        self.rope = RoPE(base=architecture.rope_base) if architecture.rope_base else RoPE()
        scaled = torch.tensor(architecture.rope_frequencies, dtype=torch.float32, device="cpu")
        self.register_buffer("frequencies", None if architecture.rope_base else scaled, persistent=False)

    def _rotated(self, heads: Tensor, cos: Tensor, sin: Tensor, positions: Tensor | None) -> Tensor:
        rotated: Tensor = self.rope(heads, position_ids=positions, freqs=self.frequencies)
        return rotated

    def _attend(self, query: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        mixed: Tensor = self.sdpa(query, keys, values)
        return mixed


def attention_in(form: Form) -> type[Attention]:
    """The attention module that this form of graph needs."""
    if form.composite:
        return CompositeAttention
    return CausalAttention if form.dynamic_query else Attention
