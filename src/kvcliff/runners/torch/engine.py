"""One cell in transformers, on a static cache of the capacity asked for."""

from __future__ import annotations

import inspect
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.functional import pad

from kvcliff.core.errors import NotSetUp
from kvcliff.models.oracle.architecture import factor_switch
from kvcliff.models.oracle.loading import auto_class
from kvcliff.runners.sdk import Conversation, Json, Refusal, refused, require_room

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_INITIAL_CAPACITY = 256  # of a growing cache, as in Apple's engine
_PREFILL_CHUNK = 256


class _Engine:
    def __init__(self, model: Any, chunk: int | None = None) -> None:
        self._asked_chunk = chunk
        self._model = model
        self._parameters = inspect.signature(model.forward).parameters
        self._switch = factor_switch(model.config.to_dict())
        self._cache: Any = None
        self._reserved = 0
        self._ids: list[int] = []
        self.growths: list[dict[str, int]] = []

    @property
    def position(self) -> int:
        return len(self._ids)

    @property
    def longest_layer(self) -> int:
        """The most positions that any tensor of the cache holds."""
        return max(
            (int(layer.keys.shape[-2]) for layer in self._cache.layers if _is_filled(layer)), default=0
        )

    @property
    def bound_capacity(self) -> int:
        """Read from the tensors that the model attends to, unless all its layers slide or recur."""
        keeps_all = any(_is_filled(layer) and not layer.is_sliding for layer in self._cache.layers)
        return self.longest_layer if keeps_all else self._reserved

    def reserve(self, capacity: int) -> None:
        """Makes the cache, or grows it with what it holds."""
        if capacity <= self._reserved:
            return
        empty = self._empty_cache(capacity)
        if self.position:
            # Only keys and values grow. A recurrent state, or a full window, stays as it is.
            for layer, larger in zip(self._cache.layers, empty.layers, strict=True):
                if _is_filled(layer):
                    padding = (0, 0, 0, larger.max_cache_len - layer.max_cache_len)
                    layer.keys, layer.values = pad(layer.keys, padding), pad(layer.values, padding)
                    layer.max_cache_len = larger.max_cache_len
            self.growths.append({"from": self._reserved, "to": capacity, "live": self.position})
        else:
            self._cache = empty
        print(f"KV cache of {capacity} positions, holding {self.position}", flush=True)
        self._reserved = capacity

    def _empty_cache(self, capacity: int) -> Any:
        return transformers.StaticCache(config=self._model.config, max_cache_len=capacity)

    def read(self, ids: list[int]) -> torch.Tensor:
        """The logits that follow `ids`."""
        device, step = self._model.device, self._asked_chunk or _PREFILL_CHUNK
        is_prefill = not self.position
        if self._switch and self.position <= self._switch < self.position + len(ids):
            # As `generate` does: LongRoPE's long factors now hold for the whole text, read in one call.
            ids, self._ids, self._cache = self._ids + ids, [], self._empty_cache(self._reserved)
            step = len(ids)
        elif any(hasattr(layer, "conv_states") for layer in self._cache.layers):
            step = len(ids)  # some recurrent layers forget their state when given several tokens
        if is_prefill and self._asked_chunk and step > self._asked_chunk:
            raise Refusal(
                f"This model must read its prompt of {len(ids)} tokens in one call (for LongRoPE, or for "
                "recurrent layers). Raise `prefill_chunk` to that, or leave it out."
            )
        for start in range(0, len(ids), step):
            chunk = ids[start : start + step]
            places = torch.arange(self.position, self.position + len(chunk), device=device)
            # Versions of transformers differ in which of these they take.
            offered = {"cache": self._cache, "past_key_values": self._cache, "cache_position": places}
            offered |= {"position_ids": places[None], "logits_to_keep": 1, "use_cache": True}
            options = {name: value for name, value in offered.items() if name in self._parameters}
            output = self._model(input_ids=torch.tensor([chunk], device=device), **options)
            self._ids += chunk
        logits: torch.Tensor = output.logits[0, -1].float().cpu()
        return logits


def _is_filled(layer: Any) -> bool:
    return getattr(layer, "keys", None) is not None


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


def run_cell(options: Json, request: Json) -> Json:
    """Loads the checkpoint and reads the cell's tokens, or says why it cannot."""
    try:
        return _run_cell(options, request)
    except Refusal as refusal:
        return refused(str(refusal))


@torch.no_grad()
def _run_cell(options: Json, request: Json) -> Json:
    capacity = request["capacity"]
    chosen = request.get("options", {})
    require_room(request)
    device = _device(options["device"])
    attention = {"attn_implementation": chosen["attention"]} if "attention" in chosen else {}
    transformers.logging.disable_progress_bar()
    try:
        model = auto_class(Path(request["bundle"])).from_pretrained(
            request["bundle"],
            dtype=_DTYPES[options["dtype"]],
            local_files_only=True,
            trust_remote_code=False,
            **attention,
        )
    except (OSError, ValueError) as error:
        detail = str(error).strip().splitlines()[0].replace(request["bundle"], "the model")
        how = f", and `attention: {chosen['attention']}`" if attention else ""
        return refused(
            f"transformers cannot load it with built-in code, the only kind this target runs{how}: {detail}"
        )
    used = model.config.get_text_config()._attn_implementation
    if used != chosen.get("attention", used):
        raise Refusal(f"transformers changed `attention` from {chosen['attention']} to {used}. Ask for that.")
    engine = _Engine(model.to(device).eval(), chosen.get("prefill_chunk"))
    ballast = torch.ones(request["ballast_mib"] << 20, dtype=torch.uint8, device=device)
    torch.seed()

    talk, times = Conversation(request), [time.perf_counter()]
    for turn in talk.turns():
        size = _INITIAL_CAPACITY if request["strategy"] == "growing" and turn < request["turns"] else capacity
        while size < len(talk.text) + talk.wanted:
            size *= 2
        engine.reserve(min(size, capacity))
        while talk.wanted:
            talk.add(_choose(engine.read(talk.text[engine.position :]), request["temperature"]))
            times.append(time.perf_counter())
    details = {"growths": engine.growths, "ballast_mib": len(ballast) >> 20}
    if chosen:
        details["options"] = {**chosen, "attention": used}
    if engine.longest_layer < engine.bound_capacity:
        details["longest_layer"] = engine.longest_layer
    return {
        "status": "ok",
        **talk.result,
        "bound_capacity": engine.bound_capacity,
        "ttft_s": times[1] - times[0],
        "decode_s": times[-1] - times[1],
        "details": details,
    }
