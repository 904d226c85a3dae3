# For `snakemake --sdm conda`. The default is one virtual environment, which scripts/run makes.
channels:
  - conda-forge
dependencies:
  - python=3.11
