import pytest


@pytest.fixture(scope="session")
def random_llama():
    """Builds a tiny transformers Llama in which every weight matters, norms and biases included."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    def build(**changes):
        sizes = {
            "vocab_size": 96, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2,
            "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128,
        }  # fmt: skip
        torch.manual_seed(0)
        model = LlamaForCausalLM(LlamaConfig(**sizes | changes, attn_implementation="eager"))
        model.eval().requires_grad_(False)
        for name, parameter in model.named_parameters():
            parameter.normal_(1 if "norm" in name else 0, 0.2)
            parameter.copy_(parameter.bfloat16())  # so that saving in bf16 loses nothing
        return model

    return build
