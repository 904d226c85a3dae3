"""The real model, from the Hugging Face cache."""

from pathlib import Path

SOURCE = {
    "repo": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "revision": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
}


def checkpoint() -> Path:
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(snapshot_download(SOURCE["repo"], revision=SOURCE["revision"], allow_patterns=files))
