"""From a model in the config to pinned files, exports, prompts and the oracle."""
