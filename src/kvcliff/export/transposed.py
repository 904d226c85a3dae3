"""Linear layers with their weights transposed once. The CPU runtime would do it at every step."""

from __future__ import annotations

from torch import Tensor, nn


class TransposedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = nn.Parameter(linear.weight.T.contiguous(), requires_grad=False)
        self.bias: Tensor | None = linear.bias

    def forward(self, hidden: Tensor) -> Tensor:
        product = hidden @ self.weight
        return product if self.bias is None else product + self.bias


def transpose_weights(step: nn.Module) -> None:
    for name in [name for name, module in step.named_modules() if isinstance(module, nn.Linear)]:
        linear = step.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        step.set_submodule(name, TransposedLinear(linear))
