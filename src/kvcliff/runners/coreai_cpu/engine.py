"""Generating tokens on Core AI's CPU runtime. Imports only numpy and coreai."""

from __future__ import annotations

import os
import time
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from coreai.authoring import AIModelAsset
from coreai.runtime import NDArray

from kvcliff.runners.coreai_cpu.cache import INITIAL_CAPACITY, POSITION_AXIS, Cache, state_bytes
from kvcliff.runners.sdk import Conversation, Json, refused

_MIB = 1 << 20
PREFILL_CHUNK = 512  # tokens in one step of a dynamic query, as in Apple's engines


async def run_cell(asset: Path, function_name: str, request: Json, scrambled: bool) -> Json:
    """Loads the asset and reads the cell's tokens, or refuses a model or a size that it cannot run."""
    started = time.perf_counter()
    async with AIModelAsset.load(asset).executable() as model:
        function = model.load_function(function_name)
        load_s = time.perf_counter() - started
        if problem := _contract_problem(function.desc) or _size_problem(function.desc, request):
            return refused(problem)
        ballast = np.ones(request["ballast_mib"] * _MIB, np.uint8)  # written, and so resident
        result = await _Generation(function, request, scrambled).run()
    result["details"] |= {"load_s": round(load_s, 3), "ballast_mib": ballast.nbytes // _MIB}
    return result


def _contract_problem(descriptor: Any) -> str | None:
    ranks = [descriptor.state_descriptor(name).rank for name in descriptor.state_names]
    if len(descriptor.input_names) != 2 or ranks != [5, 5]:
        return (
            f"The model has inputs {descriptor.input_names} and states {descriptor.state_names}. This "
            "runner needs token ids, positions, and two states of [layers, 1, heads, capacity, head_dim]."
        )
    if (length := _query_length(descriptor)) not in (None, 1):
        return f"The model takes exactly {length} tokens in a step. This runner needs one, or any number."
    return None


def _query_length(descriptor: Any) -> int | None:
    """None for a dynamic query."""
    size: int = descriptor.input_descriptor(descriptor.input_names[0]).shape[-1]
    return size if size > 0 else None


def _static_capacity(descriptor: Any) -> int | None:
    size: int = descriptor.state_descriptor(descriptor.state_names[0]).shape[POSITION_AXIS]
    return size if size > 0 else None


def _size_problem(descriptor: Any, request: Json) -> str | None:
    static = _static_capacity(descriptor)
    if static and (request["capacity"], request["strategy"]) != (static, "fixed"):
        return f"This is a fixed-length export: it runs only with capacity {static} and strategy fixed."
    needed = state_bytes(descriptor, request["capacity"]) + request["ballast_mib"] * _MIB
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        return (
            f"The cache and the ballast need {needed // _MIB} MiB, and this machine has {memory // _MIB} MiB."
        )
    return None


class _Generation:
    def __init__(self, function: Any, request: Json, scrambled: bool) -> None:
        self.function, self.request, self.scrambled = function, request, scrambled
        growing = request["strategy"] == "growing"
        capacity = request["capacity"]
        self.cache = Cache(function.desc, min(INITIAL_CAPACITY, capacity) if growing else capacity)
        self.talk = Conversation(request)
        self.ids = self.talk.text
        self.chunk = _query_length(function.desc) or PREFILL_CHUNK
        self.processed = 0  # how many of `ids` the cache holds
        self.random = np.random.default_rng(zlib.crc32(request["run_id"].encode()))

    async def run(self) -> Json:
        capacity = self.request["capacity"]
        started = time.perf_counter()
        times = []
        for turn in self.talk.turns():
            # The last turn asks for the budget that binds the capacity, and reads only its share of it.
            need = capacity if turn == self.request["turns"] else len(self.ids) + self.talk.wanted
            self.cache.reserve(need, capacity, live=self.processed)
            while self.talk.wanted:
                while self.processed < len(self.ids):
                    logits = await self._step()
                self.talk.add(self._choose(logits))
                times.append(time.perf_counter())
                print(f"Turn {turn}, position {self.processed}: token {self.ids[-1]}", flush=True)
        return {
            "status": "ok",
            **self.talk.result,
            "bound_capacity": self.cache.capacity,
            "ttft_s": times[0] - started,
            "decode_s": times[-1] - times[0],
            "details": {"growths": self.cache.growths},
        }

    async def _step(self) -> Any:
        descriptor, start = self.function.desc, self.processed
        end = min(start + self.chunk, len(self.ids))
        token_input, position_input = descriptor.input_names
        inputs = {
            token_input: NDArray(np.array([self.ids[start:end]], np.int32)),
            position_input: NDArray(np.arange(end, dtype=np.int32)[None]),
        }
        outputs = await self.function(inputs=inputs, state=self.cache.states)
        if self.scrambled:
            self.cache.scramble(start, end - start)
        if end - start > 1:
            print(f"Prefilled positions {start} to {end - 1}", flush=True)
        self.processed = end
        return outputs[descriptor.output_names[0]]

    def _choose(self, logits: Any) -> int:
        scores = logits.numpy().reshape(-1, logits.shape[-1])[-1].astype(np.float64)
        if temperature := self.request["temperature"]:
            scores += temperature * self.random.gumbel(size=scores.shape)  # its argmax samples the softmax
        return int(scores.argmax())
