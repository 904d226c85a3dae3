# llama-server, for `runner: llama-cpp`. `scripts/env llama-cpp` installs it in .venvs/llama-cpp.
name: llama-cpp
channels:
  - conda-forge
  - nodefaults
dependencies:
  - llama.cpp=9222
