"""A checkpoint's own code, in the style of transformers 4: Llama blocks that run `num_loops` times."""

import torch
from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM
from transformers.modeling_outputs import CausalLMOutputWithPast


class LoopedConfig(LlamaConfig):
    model_type = "looped"


class LoopedForCausalLM(LlamaForCausalLM):
    config_class = LoopedConfig

    def __init__(self, config):
        super().__init__(config)
        # Older code keeps tables in the default dtype, which a 16-bit load would round.
        self.register_buffer("gain", torch.linspace(0.9, 1.1, config.hidden_size), persistent=False)

    def forward(self, input_ids, past_key_values=None, use_cache=False):
        caches = past_key_values or [DynamicCache() for _ in range(self.config.num_loops)]
        hidden = self.model.embed_tokens(input_ids)
        for cache in caches:
            hidden = self.model(inputs_embeds=hidden, past_key_values=cache, use_cache=True).last_hidden_state
        logits = (hidden * self.gain).to(self.lm_head.weight.dtype) @ self.lm_head.weight.T
        return CausalLMOutputWithPast(logits=logits, past_key_values=caches if use_cache else None)
