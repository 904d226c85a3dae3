# For the test of .github/workflows. `scripts/env actionlint` installs it in .venvs/actionlint.
name: actionlint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - actionlint=1.7.12
