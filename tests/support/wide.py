"""Tiny models whose heads are wide enough for a quantised cache, and for onnxruntime's attention."""

import shutil

import torch
import transformers

from support import tiny

HEAD_DIM = 32


def write_wide(tiny_llama, folder, family="llama"):
    """Saves the model. Its end of sequence is the third token that it says."""
    sizes = {"hidden_size": 4 * HEAD_DIM, "intermediate_size": 64, "num_hidden_layers": 2}
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=tiny.VOCABULARY,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=1024,
        initializer_range=0.5,
        **sizes,
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.config.eos_token_id = model.generation_config.eos_token_id = _greedy(model, tiny.PROMPT_IDS, 3)[2]
    model.config.rope_theta = config.rope_parameters["rope_theta"]  # where mlx-lm looks for it
    model.save_pretrained(folder)
    for file in tiny_llama.glob("tokenizer*"):
        shutil.copy(file, folder)
    return folder


def answer(folder, text=tiny.PROMPT_IDS, tokens=24):
    """The greedy tokens after `text`, by transformers with no cache, and on past any end of sequence."""
    return _greedy(transformers.AutoModelForCausalLM.from_pretrained(folder), text, tokens)


@torch.no_grad()
def _greedy(model, text, tokens):
    ids = list(text)
    for _ in range(tokens):
        ids.append(int(model(torch.tensor([ids]), use_cache=False).logits[0, -1].argmax()))
    return ids[len(text) :]
