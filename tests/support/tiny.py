"""A two-layer Llama with random weights, and its greedy tokens by transformers' own `generate`."""

import json
from pathlib import Path

VOCABULARY = 96
CONTEXT = 8192
PROMPT_IDS = [5, 17, 42, 8]
OTHER_PROMPT_IDS = [9, 3, 77]
WORDS = "w5 w17 w42 w8"  # the same as PROMPT_IDS


def write_tiny_llama(folder: Path, seed=0):
    """Saves the model, its tokenizer and the answers.json that stand-in devices replay."""
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=CONTEXT,
        initializer_range=0.5,  # large weights give wide margins
        bos_token_id=None,
        eos_token_id=None,
    )
    torch.manual_seed(seed)
    model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained(folder)
    tokenizer = Tokenizer(models.WordLevel({f"w{each}": each for each in range(VOCABULARY)}, unk_token="w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    answers = {
        json.dumps(ids): model.generate(torch.tensor([ids]), max_new_tokens=64, do_sample=False)[
            0, len(ids) :
        ].tolist()
        for ids in (PROMPT_IDS, OTHER_PROMPT_IDS)
    }
    (folder / "answers.json").write_text(json.dumps(answers))


def answer(folder, prompt_ids=PROMPT_IDS):
    """The 64 greedy tokens that follow a prompt."""
    return json.loads((Path(folder) / "answers.json").read_text())[json.dumps(prompt_ids)]
