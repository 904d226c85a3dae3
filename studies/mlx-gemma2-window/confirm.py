"""With mlx-lm alone: a token outside Gemma 2's window still changes the logits.

The model has one layer, and Gemma 2's first layer slides. So token 0 must not matter from position 128 on.
"""

import json
from pathlib import Path

import mlx.core as mx
import mlx_lm
from mlx_lm.models import gemma2

mx.random.seed(0)
config = json.loads((Path(__file__).parent / "model/config.json").read_text())
model = gemma2.Model(gemma2.ModelArgs.from_dict(config))
rest = mx.random.randint(0, 256, [299]).tolist()
one, other = (model(mx.array([[first, *rest]]))[0] for first in (1, 2))
print("mlx-lm", mlx_lm.__version__)
for position in (127, 128, 299):
    change = mx.abs(one[position] - other[position]).max().item()
    print(f"position {position}: token 0 moves the logits by {change:.3f}")
