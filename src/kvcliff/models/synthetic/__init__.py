"""Probe models: tiny Llama checkpoints whose output tells whether the KV cache reads back."""

PROBE_VERSION = 1  # part of a probe model's identity: raise it when its weights or its tokenizer change
