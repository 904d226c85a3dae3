"""One decode step of a Llama model, with the inputs and states that Apple's engines expect.

It shares no code with transformers, which the oracle runs. Only the parameters' names are the same.
"""

from __future__ import annotations

from functools import partial

import torch
from coreai_torch.composite_ops import RMSNorm
from torch import Tensor, nn

from kvcliff.models.export.architecture import Architecture
from kvcliff.models.export.attention import Attention as Attention
from kvcliff.models.export.attention import Store, attention_in
from kvcliff.models.export.form import PLAIN, Form


class TransposedLinear(nn.Module):
    """A linear layer whose weight is stored the way the CPU runtime multiplies it."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = nn.Parameter(linear.weight.T.contiguous(), requires_grad=False)
        self.bias: Tensor | None = linear.bias

    def forward(self, hidden: Tensor) -> Tensor:
        """The same product as the layer that it replaces."""
        product = hidden @ self.weight
        return product if self.bias is None else product + self.bias


def transpose_weights(step: nn.Module) -> None:
    """Replaces every linear layer of `step` with a `TransposedLinear`."""
    for name in [name for name, module in step.named_modules() if isinstance(module, nn.Linear)]:
        linear = step.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        step.set_submodule(name, TransposedLinear(linear))


POSITION_AXIS = 3  # of a state: [layers, 1, kv_heads, capacity, head_dim]


class Norm(nn.Module):
    """RMS normalisation in plain operations."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(architecture.hidden_size))
        self.eps = architecture.norm_eps

    def forward(self, hidden: Tensor) -> Tensor:
        """Normalises in fp32, and returns the input's type."""
        wide = hidden.float()  # the squares overflow fp16
        scale = torch.rsqrt((wide * wide).mean(-1, keepdim=True) + self.eps)
        return (wide * scale).to(hidden.dtype) * self.weight


class Mlp(nn.Module):
    """Llama's gated feed-forward block."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        outer, inner, bias = architecture.hidden_size, architecture.mlp_size, architecture.mlp_bias
        self.gate_proj = nn.Linear(outer, inner, bias)
        self.up_proj = nn.Linear(outer, inner, bias)
        self.down_proj = nn.Linear(inner, outer, bias)

    def forward(self, hidden: Tensor) -> Tensor:
        """The block's output, before the residual is added."""
        output: Tensor = self.down_proj(nn.functional.silu(self.gate_proj(hidden)) * self.up_proj(hidden))
        return output


class DecoderLayer(nn.Module):
    """Attention and the feed-forward block, each behind a norm and with a residual."""

    def __init__(self, architecture: Architecture, attention_in_fp32: bool, form: Form = PLAIN) -> None:
        super().__init__()
        self.input_layernorm = _norm(architecture, form)
        self.self_attn = attention_in(form)(architecture, attention_in_fp32, form)
        self.post_attention_layernorm = _norm(architecture, form)
        self.mlp = Mlp(architecture)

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
        """The next hidden state, and this layer's new keys and values."""
        normed = self.input_layernorm(hidden)
        attended, key, value = self.self_attn(normed, cos, sin, keys, values, positions, store)
        hidden = hidden + attended
        return hidden + self.mlp(self.post_attention_layernorm(hidden)), key, value


class DecodeStep(nn.Module):
    """The whole model as one step, which updates its two caches in place."""

    frequencies: Tensor

    def __init__(self, architecture: Architecture, attention_in_fp32: bool, form: Form = PLAIN) -> None:
        super().__init__()
        self.loops, self.vocab_size, self.form = architecture.loops, architecture.vocab_size, form
        self.padding = form.logits_width(architecture) - self.vocab_size
        self.embed_tokens = nn.Embedding(architecture.vocab_size, architecture.hidden_size)
        self.layers = nn.ModuleList(
            DecoderLayer(architecture, attention_in_fp32, form) for _ in range(architecture.blocks)
        )
        self.norm = _norm(architecture, form)
        self.lm_head = nn.Linear(architecture.hidden_size, architecture.vocab_size, bias=False)
        frequencies = torch.tensor(architecture.rope_frequencies, dtype=torch.float32, device="cpu")
        self.register_buffer("frequencies", frequencies, persistent=False)

    def forward(
        self, input_ids: Tensor, position_ids: Tensor, key_cache: Tensor, value_cache: Tensor
    ) -> Tensor:
        """The logits for `input_ids` [1, q]. In `position_ids` [1, n], n counts these q too."""
        new, length = input_ids.shape[1], position_ids.shape[1]
        if self.padding:  # a GPU that leaves the logits unwritten can feed a padded id back
            input_ids = input_ids.clamp(max=self.vocab_size - 1)
        hidden = self.embed_tokens(input_ids)
        positions = position_ids.narrow(1, length - new, new)
        angles = (positions.T if self.form.dynamic_query else positions).float() * self.frequencies
        cos, sin = angles.cos().to(hidden.dtype), angles.sin().to(hidden.dtype)

        keys = key_cache.narrow(POSITION_AXIS, 0, length)
        values = value_cache.narrow(POSITION_AXIS, 0, length)
        states = _States(key_cache, value_cache, length - new, length)
        new_keys: list[Tensor] = []
        new_values: list[Tensor] = []
        for _ in range(self.loops):
            for block in self.layers:
                slot = len(new_keys)
                store = partial(states.write_layer, slot) if self.form.writes_per_layer else None
                hidden, key, value = block(hidden, cos, sin, keys[slot], values[slot], positions, store)
                new_keys.append(key)
                new_values.append(value)
            hidden = self.norm(hidden)

        if not self.form.writes_per_layer:  # the CPU runtime copies a whole state for each write
            states.write_all(new_keys, new_values)
        states.commit()
        logits: Tensor = self.lm_head(hidden)
        if self.padding:
            logits = nn.functional.pad(logits, (0, self.padding), value=torch.finfo(torch.float16).min)
        return logits


class _States:
    """The two states as one step changes them, at the positions from `start` up to `end`."""

    def __init__(self, key_cache: Tensor, value_cache: Tensor, start: int, end: int) -> None:
        self._bound = self._now = (key_cache, value_cache)
        self._start, self._end = start, end

    def write_layer(self, slot: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self._now
        self._now = keys, values = (
            keys.slice_scatter(self._written(keys[slot : slot + 1], key[None]), 0, slot, slot + 1),
            values.slice_scatter(self._written(values[slot : slot + 1], value[None]), 0, slot, slot + 1),
        )
        return keys[slot].narrow(2, 0, self._end), values[slot].narrow(2, 0, self._end)

    def write_all(self, new_keys: list[Tensor], new_values: list[Tensor]) -> None:
        keys, values = self._now
        self._now = self._written(keys, torch.stack(new_keys)), self._written(values, torch.stack(new_values))

    def commit(self) -> None:
        for bound, now in zip(self._bound, self._now, strict=True):
            bound.copy_(now)

    def _written(self, layers: Tensor, new: Tensor) -> Tensor:
        return layers.slice_scatter(new, POSITION_AXIS, self._start, self._end)


def _norm(architecture: Architecture, form: Form) -> nn.Module:
    return RMSNorm(architecture.hidden_size, architecture.norm_eps) if form.composite else Norm(architecture)
