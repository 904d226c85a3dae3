"""`write.py FOLDER`, on transformers 4: a bf16 checkpoint, and its tokens by a plain fp32 load."""

import json
import sys
from pathlib import Path

import torch
import transformers
from modeling_looped import LoopedConfig, LoopedForCausalLM

folder = Path(sys.argv[1])
LoopedConfig.register_for_auto_class()
LoopedForCausalLM.register_for_auto_class("AutoModelForCausalLM")
sizes = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
torch.manual_seed(0)
config = LoopedConfig(**sizes, num_hidden_layers=2, num_loops=2, initializer_range=0.3)
LoopedForCausalLM(config).bfloat16().save_pretrained(folder)

model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, trust_remote_code=True)
ids, margins = [5, 17, 42, 8], []
for _ in range(40):
    best = model(torch.tensor([ids])).logits[0, -1].detach().softmax(0).topk(2)
    ids.append(int(best.indices[0]))
    margins.append(float(best.values[0] - best.values[1]))
(folder / "answers.json").write_text(json.dumps({json.dumps(ids[:4]): ids[4:]}))
print(json.dumps({"ids": ids[4:], "margins": margins, "version": transformers.__version__}))
