"""Find the KV cache size at which an on-device LLM goes wrong, and why."""

__version__ = "0.1.0"
