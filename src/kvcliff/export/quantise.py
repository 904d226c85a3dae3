"""int8 weights in blocks, through Apple's coreai-opt."""

from __future__ import annotations

import torch
from coreai_opt.base_model_compressor import ExportBackend
from coreai_opt.quantization import Quantizer, QuantizerConfig

from kvcliff.export.architecture import INT8_BLOCK


def with_int8_weights(step: torch.nn.Module, example: tuple[torch.Tensor, ...]) -> torch.nn.Module:
    """Quantises every linear layer, the head included. Norms and the embedding table stay as they are."""
    blocks = {"type": "per_block", "block_size": INT8_BLOCK, "axis": 1}
    weights_only = {
        "op_state_spec": {
            "weight": {"dtype": "int8", "qscheme": "symmetric_with_clipping", "granularity": blocks}
        },
        "op_input_spec": None,
        "op_output_spec": None,
    }
    recipe = {
        "execution_mode": "eager",
        "global_config": None,
        "module_type_configs": {torch.nn.Linear: weights_only},
    }
    quantizer = Quantizer(step, QuantizerConfig.from_dict({"quantization_config": recipe}))
    quantised: torch.nn.Module = quantizer.finalize(quantizer.prepare(example), backend=ExportBackend.CoreAI)
    return quantised.eval()
