# For `snakemake --lint`, which should need no network and no device.
models: {}
prompts: {}
targets: {}
matrix: []
