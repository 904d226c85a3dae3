"""Generated checkpoints whose output tells whether the KV cache reads back: probes, and test models."""

PROBE_VERSION = 1  # part of a probe model's identity: raise it when its weights or its tokenizer change
TEST_MODEL_VERSION = 1  # the same for a test model
