"""The files of a LanguageBundle around its asset. Standard library only."""

from __future__ import annotations

import json
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from kvcliff._util.files import write_json
from kvcliff.models.export.architecture import Architecture, declared_range
from kvcliff.models.export.form import QUERY_MARK, Form

_TOKENIZER_FILES = (
    "tokenizer.json", "tokenizer_config.json", "tokenizer.model", "special_tokens_map.json",
    "added_tokens.json", "vocab.json", "merges.txt", "chat_template.jinja",
)  # fmt: skip


def asset_name(model_name: str) -> str:
    """A safe name for the folder of the model's asset."""
    return (re.sub(r"[^A-Za-z0-9_-]+", "_", model_name).strip("_-")[:80] or "model") + ".aimodel"


def write_bundle_files(job: dict[str, Any], architecture: Architecture, folder: Path) -> None:
    """Writes all of a bundle but its asset: metadata.json, config.json and the tokenizer."""
    source, options = Path(job["source"]), job["options"]
    form = Form.of(options)
    widths = {
        "vocab_size": form.logits_width(architecture),
        "head_dim": form.state_width(architecture.head_dim),
    }
    if form.pads(architecture):  # config.json tells any runner the state's shape
        write_json(folder / "config.json", json.loads((source / "config.json").read_bytes()) | widths)
    else:
        shutil.copyfile(source / "config.json", folder / "config.json")
    tokenizer = folder / "tokenizer"
    for name in _TOKENIZER_FILES:
        if (source / name).exists():
            tokenizer.mkdir(exist_ok=True)
            shutil.copyfile(source / name, tokenizer / name)  # follows links: a bundle holds real files

    weights = options["weights"]
    metadata = {
        "metadata_version": "0.2",
        "kind": "llm",
        "name": job["name"],
        "assets": {"main": asset_name(job["name"])},
        "language": {
            "tokenizer": job["hf_model_id"] or job["name"],
            "vocab_size": widths["vocab_size"],
            "max_context_length": declared_range(architecture, options)[1],
            "embedded_tokenizer": tokenizer.exists(),
            "function_map": {"main": ["main"]},
        },
        "source": {
            "model_definition": "torch",
            "hf_model_id": job["hf_model_id"],
            "hf_revision": job["hf_revision"],
        },
        "compression": None if weights == "native" else {"scheme": f"{weights}_block32_sym"},
        "compilation": {"date": datetime.now(UTC).isoformat(timespec="seconds"), "targets": []},
    }
    if form.dynamic_query:
        metadata[QUERY_MARK] = "dynamic"
    write_json(folder / "metadata.json", metadata)
