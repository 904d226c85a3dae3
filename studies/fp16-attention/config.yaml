# A real fault in Core AI's CPU runtime, and its correction. Nothing here is planted. See README.md.

models:
  fp16:
    source: {probe: {layers: 1, dtype: fp16}}
    bundle: {export: coreai, dtype: fp16}
    precision: fp16

  # The correction: the same weights and the same fp16 cache, with attention computed in fp32.
  fp32-attention:
    variant_of: fp16
    bundle: {export: coreai, dtype: fp16, attention: fp32}

prompts:
  hello: {text: Hello}

targets:
  cpu: {runner: coreai-cpu, required: true}

matrix:
  # The same capacity, filled further and further.
  - model: [fp16, fp32-attention]
    target: cpu
    prompt: hello
    capacity: 2048
    fill: [512, 832, 1024, 1500]
    tokens: 8

  # A larger cache that stays nearly empty.
  - model: [fp16, fp32-attention]
    target: cpu
    prompt: hello
    capacity: 4096
    tokens: 8

  # One output that passes through every filled length: the prompt's 6 tokens, and 4090 more.
  - model: fp32-attention
    target: cpu
    prompt: hello
    capacity: 4096
    tokens: 4090
