models:
  fp16:
    source: {probe: {layers: 1, dtype: fp16}}
    bundle: {export: coreai, dtype: fp16, query: dynamic}
    precision: fp16
  fp32-attention:  # the correction: the same weights and the same fp16 cache
    variant_of: fp16
    bundle: {export: coreai, dtype: fp16, query: dynamic, attention: fp32}
prompts:
  hello: {text: Hello}
targets:
  cpu: {runner: coreai-cpu, required: true}
matrix:
  - {model: [fp16, fp32-attention], target: cpu, prompt: hello, capacity: 1024, fill: [512, 832], tokens: 8}
