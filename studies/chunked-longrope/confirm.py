"""With transformers alone: `prefill_chunk_size` changes a LongRoPE model's logits past its switch."""

from pathlib import Path

import torch
import transformers

torch.manual_seed(0)
config = transformers.AutoConfig.from_pretrained(Path(__file__).parent / "model")
model = transformers.AutoModelForCausalLM.from_config(config).eval()
greedy = {"max_new_tokens": 1, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
print("transformers", transformers.__version__)
for length in (300, 512, 513, 700):
    prompt = torch.randint(1000, (1, length))
    whole, chunked = (model.generate(prompt, prefill_chunk_size=n, **greedy).logits[0] for n in (None, 128))
    print(f"prompt of {length}: the logits differ by {(whole - chunked).abs().max():.3f}")
