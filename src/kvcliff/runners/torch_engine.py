"""One cell in transformers, on a static cache of the capacity asked for."""

from __future__ import annotations

import inspect
import time
from typing import Any

import torch
import transformers

from kvcliff.errors import NotSetUp
from kvcliff.runners.program import Json, refused, turn_lengths

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_INITIAL_CAPACITY = 256  # of a growing cache, as in Apple's engine
_PREFILL_CHUNK = 256


class _Engine:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._parameters = inspect.signature(model.forward).parameters
        self._cache: Any = None
        self._reserved = 0
        self.position = 0
        self.growths: list[dict[str, int]] = []

    @property
    def bound_capacity(self) -> int:
        """Read from the tensors that the model attends to. Sliding layers hold less."""
        return max(int(layer.keys.shape[-2]) for layer in self._cache.layers)

    def reserve(self, capacity: int) -> None:
        if capacity <= self._reserved:
            return
        grown = transformers.StaticCache(config=self._model.config, max_cache_len=capacity)
        if self.position:
            places = {"cache_position": torch.arange(self.position, device=self._model.device)}
            for index, layer in enumerate(self._cache.layers):
                grown.update(
                    layer.keys[:, :, : self.position], layer.values[:, :, : self.position], index, places
                )
            self.growths.append({"from": self._reserved, "to": capacity, "live": self.position})
        print(f"KV cache of {capacity} positions, holding {self.position}", flush=True)
        self._cache, self._reserved = grown, capacity

    def read(self, ids: list[int]) -> torch.Tensor:
        """The logits that follow `ids`."""
        device = self._model.device
        for start in range(0, len(ids), _PREFILL_CHUNK):
            chunk = ids[start : start + _PREFILL_CHUNK]
            places = torch.arange(self.position, self.position + len(chunk), device=device)
            # Versions of transformers differ in which of these they take.
            offered = {"cache": self._cache, "past_key_values": self._cache, "cache_position": places}
            offered |= {"position_ids": places[None], "logits_to_keep": 1, "use_cache": True}
            options = {name: value for name, value in offered.items() if name in self._parameters}
            output = self._model(input_ids=torch.tensor([chunk], device=device), **options)
            self.position += len(chunk)
        logits: torch.Tensor = output.logits[0, -1].float().cpu()
        return logits


def _choose(logits: torch.Tensor, temperature: float) -> int:
    if temperature:  # the Gumbel trick, which passes on a broken model's NaN where multinomial would raise
        logits = logits / temperature - torch.empty_like(logits).exponential_().log()
    return int(logits.argmax())


def _device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        detail = str(error).strip().splitlines()[0][:200]
        raise NotSetUp(
            f"torch cannot use `device: {name}` here. Name another, such as cpu. ({detail})"
        ) from None


@torch.no_grad()
def run_cell(options: Json, request: Json) -> Json:
    prompt, tokens, capacity = request["prompt_ids"], request["tokens"], request["capacity"]
    if len(prompt) + tokens > capacity:
        return refused(f"A prompt of {len(prompt)} and {tokens} tokens do not fit a capacity of {capacity}.")
    device = _device(options["device"])
    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(
            request["bundle"], dtype=_DTYPES[options["dtype"]], local_files_only=True, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        detail = str(error).strip().splitlines()[0].replace(request["bundle"], "the model")
        return refused(
            f"transformers cannot load it with built-in code, the only kind this target runs: {detail}"
        )
    engine = _Engine(model.to(device).eval())
    ballast = torch.ones(request["ballast_mib"] << 20, dtype=torch.uint8, device=device)
    torch.seed()

    ids, pending, times = [], list(prompt), [time.perf_counter()]
    lengths = turn_lengths(tokens, request["turns"])
    for turn, length in enumerate(lengths, start=1):
        size = _INITIAL_CAPACITY if request["strategy"] == "growing" and turn < len(lengths) else capacity
        while size < engine.position + len(pending) + length:
            size *= 2
        engine.reserve(min(size, capacity))
        for _ in range(length):
            pending = [_choose(engine.read(pending), request["temperature"])]
            ids += pending
            times.append(time.perf_counter())
    return {
        "status": "ok",
        "token_ids": ids,
        "bound_capacity": engine.bound_capacity,
        "stop_reason": "length",
        "ttft_s": times[1] - times[0],
        "decode_s": times[-1] - times[1],
        "turns": len(lengths),
        "details": {"growths": engine.growths, "ballast_mib": len(ballast) >> 20},
    }
