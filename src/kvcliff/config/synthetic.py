"""The keys of `source: {probe: {...}}`: a generated model with a chosen KV state."""

from typing import Annotated, Literal

from pydantic import Field

from kvcliff.config.base import AnyCase, Positions, Section


class SyntheticShape(Section):
    """Each of its two states is `[layers, 1, kv_heads, capacity, head_dim]`."""

    layers: int = Field(default=2, ge=1, le=256)
    kv_heads: int = Field(default=1, ge=1, le=128)
    head_dim: int = Field(default=8, ge=4, le=1024, multiple_of=2)
    dtype: Annotated[Literal["fp32", "fp16"], AnyCase] = "fp32"  # of the stored weights
    extra_weight_mib: int = Field(default=0, ge=0, le=1 << 14)  # read on every token, with no effect
    context: Positions = 8192
