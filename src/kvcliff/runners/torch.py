"""`runner: torch`: a Hugging Face checkpoint in transformers, in any dtype and on any device."""

from __future__ import annotations

import platform
import shutil
import sys
from importlib import metadata
from pathlib import Path

from kvcliff.errors import NotSetUp
from kvcliff.runners.program import Json, refused, serve
from kvcliff.runners.this_machine import machine_identity

VERSION = "1"  # raise it when results could change


def probe(options: Json) -> Json:
    """It does not import torch, which takes seconds: every plan probes every target."""
    try:
        runtime = ", ".join(f"{name} {metadata.version(name)}" for name in ("torch", "transformers"))
    except metadata.PackageNotFoundError as error:
        raise NotSetUp(f"{error.name} is not installed in this target's Python. Install it there.") from None
    device = options["device"]
    kind = device.partition(":")[0]
    if kind == "mps" and (sys.platform, platform.machine()) != ("darwin", "arm64"):
        raise NotSetUp("`device: mps` needs a Mac with Apple silicon.")
    if kind == "cuda" and not (shutil.which("nvidia-smi") or shutil.which("rocm-smi")):
        raise NotSetUp(f"`device: {device}` needs a GPU driver, and this machine shows none.")
    return {
        **machine_identity(),
        "compiler": f"eager {options['dtype']} {device}",
        "runtime": runtime,
        "runner": VERSION,
        "compile_cache": False,
    }


def run(options: Json, request: Json) -> Json:
    if not (Path(request["bundle"]) / "config.json").is_file():
        return refused("The `torch` target runs a Hugging Face checkpoint. Leave out the model's `bundle`.")
    from kvcliff.runners.torch_engine import run_cell

    return run_cell(options, request)


if __name__ == "__main__":
    serve(probe, run)
