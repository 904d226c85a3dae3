"""`kvcliff check`: a memory test of a runtime's KV cache, with a model whose every token is a test."""
