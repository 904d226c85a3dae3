"""The files of a LanguageBundle around its asset. Standard library only."""

from __future__ import annotations

import re
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kvcliff.export.architecture import Architecture, declared_range
from kvcliff.files import write_json

_TOKENIZER_FILES = (
    "tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json",
    "added_tokens.json", "vocab.json", "merges.txt", "chat_template.jinja",
)  # fmt: skip


def asset_name(model_name: str) -> str:
    return (re.sub(r"[^A-Za-z0-9_-]+", "_", model_name).strip("_-")[:80] or "model") + ".aimodel"


def write_bundle_files(job: dict[str, Any], architecture: Architecture, folder: Path) -> None:
    source, options = Path(job["source"]), job["options"]
    shutil.copyfile(source / "config.json", folder / "config.json")  # tells any runner the state's shape
    tokenizer = folder / "tokenizer"
    for name in _TOKENIZER_FILES:
        if (source / name).exists():
            tokenizer.mkdir(exist_ok=True)
            shutil.copyfile(source / name, tokenizer / name)  # follows links: a bundle holds real files

    metadata = {
        "metadata_version": "0.2",
        "kind": "llm",
        "name": job["name"],
        "assets": {"main": asset_name(job["name"])},
        "language": {
            "tokenizer": job["hf_model_id"] or job["name"],
            "vocab_size": architecture.vocab_size,
            "max_context_length": declared_range(architecture, options)[1],
            "embedded_tokenizer": tokenizer.exists(),
            "function_map": {"main": ["main"]},
        },
        "source": {
            "model_definition": "torch",
            "hf_model_id": job["hf_model_id"],
            "hf_revision": job["hf_revision"],
        },
        "compression": {"scheme": "int8_block32_sym"} if options["weights"] == "int8" else None,
        "compilation": {"date": datetime.now(UTC).isoformat(timespec="seconds"), "targets": []},
    }
    write_json(folder / "metadata.json", metadata)
