"""fp32 arithmetic on weights that stay in 16 bits. Upcasting is exact, so only memory changes."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

_BLOCK = 1 << 20  # weights upcast at a time: they fit the CPU's cache, and are enough to multiply well


def compute_in_fp32(model: nn.Module) -> None:
    """Changes `model` in place so that it computes in fp32, while its matrices stay in 16 bits."""
    for module in list(model.modules()):
        for name, buffer in list(module.named_buffers(recurse=False)):
            if buffer.is_floating_point():
                setattr(module, name, buffer.float())
        narrow = {}
        for name, parameter in list(module.named_parameters(recurse=False)):
            if parameter.dtype not in (torch.bfloat16, torch.float16):
                continue
            if parameter.dim() < 2:
                setattr(module, name, nn.Parameter(parameter.detach().float(), requires_grad=False))
            else:
                narrow[name] = parameter.detach()
                delattr(module, name)
        if narrow:
            upcast_on_use(module, narrow)
    # transformers takes a model's dtype and device from its first parameter, and none may be left.
    model.register_parameter("fp32_marker", nn.Parameter(torch.zeros(1), requires_grad=False))


def upcast_on_use(module: nn.Module, narrow: Mapping[str, Any]) -> None:
    """Makes each read of a 16-bit tensor, or of a bundle's `Weight`, give a temporary fp32 copy.

    Linear and Embedding layers avoid even that copy: they upcast only the rows in use.
    """
    kind = type(module)
    bases: tuple[type, ...] = (kind,)
    members: dict[str, object] = {
        name: property(lambda _, stored=stored: stored.float())  # type: ignore[misc]
        for name, stored in narrow.items()
    }
    if kind is nn.Linear:
        members["forward"] = functools.partialmethod(_linear, narrow["weight"])
    elif kind is nn.Embedding and module.max_norm is None:
        members["forward"] = _lookup(narrow["weight"])
    elif isinstance(module, nn.Embedding) and module.max_norm is None:
        # A subclass, such as Gemma's, scales the result of `super().forward`, which is then this one.
        bases += (type("Lookup", (nn.Embedding,), {"forward": _lookup(narrow["weight"])}),)
    module.__class__ = type(kind.__name__, bases, members)


def _lookup(weight: Any) -> Any:
    return lambda _, ids: weight[ids].float()


@functools.cache
def _scratch(rows: int, columns: int) -> Tensor:
    """A reused buffer, because a new one for every product fragments the heap by over 100 MB."""
    return torch.empty(rows, columns)


def _linear(layer: nn.Linear, weight: Any, inputs: Tensor) -> Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    step = max(1, _BLOCK // weight.shape[1])
    scratch = _scratch(step, weight.shape[1])
    outputs = rows.new_empty(len(rows), len(weight))
    for start in range(0, len(weight), step):
        block = weight[start : start + step]
        block = block if block.dtype == torch.float32 else scratch[: len(block)].copy_(block)
        torch.mm(rows, block.T, out=outputs[:, start : start + step])
    if layer.bias is not None:
        outputs += layer.bias
    return outputs.view(*inputs.shape[:-1], -1)
