"""From the decode step to a Core AI asset, with Apple's converter."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import coreai_torch
import torch

from kvcliff.export.architecture import Architecture, declared_range
from kvcliff.export.decoder import POSITION_AXIS
from kvcliff.export.weights import load_step

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16}
_TRACED_LENGTH = 3  # torch.export takes a size of 0 or 1 for a constant, and n - 1 is a size too


def write_asset(source: Path, architecture: Architecture, options: dict[str, Any], asset: Path) -> None:
    dtype = _DTYPES[options["dtype"]]
    low, high = declared_range(architecture, options)
    step: torch.nn.Module = load_step(source, architecture, dtype, options["attention"] == "fp32")

    state_shape = architecture.state_shape(max(low, _TRACED_LENGTH + 1))
    example = (
        torch.zeros(1, 1, dtype=torch.int32),
        torch.arange(_TRACED_LENGTH, dtype=torch.int32)[None],
        torch.empty(state_shape, dtype=dtype),
        torch.empty(state_shape, dtype=dtype),
    )
    capacity = {POSITION_AXIS: torch.export.Dim("capacity", min=low, max=high)} if low < high else None
    # torch.export takes a slice of the whole state for a case of its own. The program is the same for it.
    length = {1: torch.export.Dim("length", min=1, max=high - 1)}
    dynamic_shapes = (None, length, capacity, capacity)

    if options["weights"] == "int8":
        from kvcliff.export.quantise import with_int8_weights

        step = with_int8_weights(step, example)
    with torch.no_grad():
        traced = torch.export.export(step, example, dynamic_shapes=dynamic_shapes)

    # RELEASE keeps stack traces, and with them this machine's paths, out of the asset.
    converter = coreai_torch.TorchConverter(mode=coreai_torch.TorchConverter.Mode.RELEASE)
    converter.add_exported_program(
        traced.run_decompositions(coreai_torch.get_decomp_table()),
        input_names=["input_ids", "position_ids"],
        output_names=["logits"],
        state_names=["keyCache", "valueCache"],
    )
    program = converter.to_coreai()
    if hasattr(program, "optimize"):  # a step of its own up to coreai-core 1.0.0b2
        program.optimize()
    program.save_asset(asset)
