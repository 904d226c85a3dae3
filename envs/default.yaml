# What the rules declare for `snakemake --sdm conda`: programs on the PATH of a runner's command.
# kvcliff's own steps always use the interpreter that started Snakemake, which default.txt pins.
channels:
  - conda-forge
dependencies:
  - python=3.11
