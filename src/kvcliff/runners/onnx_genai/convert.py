"""A Hugging Face folder through onnxruntime-genai's own model builder."""

from __future__ import annotations

import json
import runpy
import sys
import tempfile
from pathlib import Path

from kvcliff.core.errors import KvcliffError, is_disk_full
from kvcliff.runners.environment import complaint
from kvcliff.runners.onnx_genai import keep_offline
from kvcliff.runners.sdk import Json

_BUILDER = "onnxruntime_genai.models.builder"
_PRECISIONS = ("fp32", "int8", "int4")  # those that it builds for a CPU
_NO_TOKEN = -1


def convert(source: Path, out: Path, options: Json) -> None:
    """Builds the model for the CPU, as `python -m onnxruntime_genai.models.builder` does."""
    precision, extra = options.get("precision", "fp32"), options.get("extra_options", {})
    if (
        set(options) - {"precision", "extra_options"}
        or precision not in _PRECISIONS
        or type(extra) is not dict
    ):
        raise KvcliffError(
            f"Its `options` are `precision` ({', '.join(_PRECISIONS)}) and `extra_options` (a mapping)."
        )
    keep_offline()
    with tempfile.TemporaryDirectory(prefix="kvcliff-") as scratch:
        staged = Path(scratch, "source")
        staged.mkdir()
        for each in source.iterdir():
            (staged / each.name).symlink_to(each.resolve())
        is_made_up = _supply_an_end(staged)
        _build(staged, out, precision, {**extra, "hf_token": False, "hf_remote": False})
    if is_made_up:  # the builder pads with the end, and the runtime skips padding at the end of a prompt
        built = _read(out / "genai_config.json")
        built["model"]["pad_token_id"] = _NO_TOKEN
        (out / "genai_config.json").write_text(json.dumps(built, indent=4), encoding="utf-8")


def _supply_an_end(staged: Path) -> bool:
    """Gives an end of sequence, which the builder needs, to a model with none. The runner reads past it."""
    config, generation, tokenizer = (
        _read(staged / f"{name}config.json") for name in ("", "generation_", "tokenizer_")
    )
    parts = (config, config.get("text_config") or {}, generation)
    if tokenizer.get("eos_token") or any(part.get("eos_token_id") is not None for part in parts):
        return False
    (staged / "config.json").unlink(missing_ok=True)  # a link to the source's own
    (staged / "config.json").write_text(json.dumps({**config, "eos_token_id": 0}), encoding="utf-8")
    return True


def _read(path: Path) -> Json:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _build(staged: Path, out: Path, precision: str, extra: Json) -> None:
    words = [f"{name}={each if isinstance(each, str) else json.dumps(each)}" for name, each in extra.items()]
    folders = ["-i", str(staged), "-o", str(out), "-c", str(staged.with_name("cache"))]
    sys.argv[1:] = [*folders, "-e", "cpu", "-p", precision, "--extra_options", *words]
    try:
        runpy.run_module(_BUILDER, run_name="__main__")
    except ModuleNotFoundError as error:
        raise KvcliffError(f"The model builder needs {error.name}. Install it in the same Python.") from None
    except Exception as error:  # it turns a model down with errors of every kind
        if isinstance(error, OSError) and is_disk_full(error):
            raise
        detail = complaint(error, staged)
        raise KvcliffError(f"The model builder failed with {type(error).__name__}: {detail}") from None
