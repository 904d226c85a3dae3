"""`runner: llama-cpp`: a GGUF bundle through `llama-server`."""

from __future__ import annotations

import http.client
import os
import re
import shlex
import shutil
import subprocess
import time
from pathlib import Path

from kvcliff._util.files import listing
from kvcliff.core.errors import KvcliffError, NotSetUp
from kvcliff.models.pins.gguf import model_to_load
from kvcliff.runners.llama_cpp.server import Failed, Rejected, Server, build_names, started
from kvcliff.runners.machine import machine_identity
from kvcliff.runners.sdk import Json, refused, turn_lengths
from kvcliff.runners.spec import RunnerSpec

SPEC = RunnerSpec(module=__name__, config="kvcliff.config.targets:LlamaCppTarget", bundles="gguf")
VERSION = "1"  # raise it when results could change

_DEFAULT_SERVER = "llama-server"
_STUDY_SERVER = ".venvs/llama-cpp/bin/llama-server"  # where envs/llama-cpp.yaml is installed


def _program(options: Json) -> str:
    name: str = options["server"]
    found = shutil.which(os.path.expanduser(name))  # noqa: PTH111 (Path would drop a leading "./")
    if name == _DEFAULT_SERVER:
        found = shutil.which(_STUDY_SERVER) or found
    if not found:
        raise NotSetUp(
            f"{name} was not found. Install llama.cpp (envs/llama-cpp.yaml lists conda-forge's build), "
            "or set the target's `server` to its path."
        )
    return found


def probe(options: Json) -> Json:
    program = _program(options)
    printed = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace")
    text = f"{printed.stdout}\n{printed.stderr}"
    version = re.search(r"^version: (.+)", text, re.MULTILINE)
    if not version:
        raise KvcliffError(f"`{options['server']} --version` names no version. Set `server` to llama-server.")
    compiler = re.search(r"^built with (.+)", text, re.MULTILINE)
    return {
        **machine_identity(),
        "compiler": compiler[1].strip() if compiler else "",
        "runtime": f"llama.cpp {version[1].strip()} {shlex.join(options['args'])}".strip(),
        "runner": VERSION,
        "compile_cache": False,
        "settings": ["temperature", "ballast_mib", "turns"],
        "strategies": ["fixed"],
        **build_names(program, version[1].strip()),
    }


def run(options: Json, request: Json) -> Json:
    bundle = Path(request["bundle"])
    try:
        model = bundle / model_to_load(listing(bundle), "the bundle")
    except KvcliffError as error:
        return refused(str(error))
    if request["strategy"] != "fixed":
        return refused("llama.cpp binds its whole cache at the start. Use `strategy: fixed`.")
    ballast = b"\1" * (request["ballast_mib"] << 20)
    with started(_program(options), model, request["capacity"], options["args"]) as server:
        try:
            return {**generate(server, request), "details": {"ballast_mib": len(ballast) >> 20}}
        except Failed as error:
            raise KvcliffError(f"llama-server failed during the run: {error}") from error
        except Rejected as error:
            return refused(f"llama-server answered {error}")
        except (OSError, http.client.HTTPException) as error:
            raise KvcliffError(f"llama-server went away during the run: {error}") from error


def generate(server: Server, request: Json) -> Json:
    """Each request goes on from the cache that the last one left: after a turn, or an end of sequence."""
    ids: list[int] = []
    ttft_s, turns, goal = None, 0, 0
    began = time.perf_counter()
    for length in turn_lengths(request["tokens"], request["turns"]):
        goal += length
        while len(ids) < goal:
            answer = server.complete([*request["prompt_ids"], *ids], goal - len(ids), request["temperature"])
            ids += answer["tokens"]
            if ttft_s is None:
                ttft_s = answer["timings"]["prompt_ms"] / 1000
            if not answer["tokens"] or answer.get("truncated"):  # the cache is full
                break
        if len(ids) < goal:
            break
        turns += 1
    return {
        "status": "ok",
        "token_ids": ids,
        "bound_capacity": server.bound_capacity(),
        "stop_reason": "length",
        "ttft_s": ttft_s,
        "decode_s": max(0.0, time.perf_counter() - began - (ttft_s or 0)),
        "turns": turns,
    }
