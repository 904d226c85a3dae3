"""One cell through mlx-lm's `generate_step`, the loop behind its `generate`, its chat and its server."""

from __future__ import annotations

import inspect
import secrets
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import make_prompt_cache
from mlx_lm.sample_utils import make_sampler
from mlx_lm.utils import load_model

from kvcliff.runners.environment import complaint
from kvcliff.runners.sdk import Conversation, Json, Refusal

try:
    from mlx_lm.generate import generate_step
except ImportError:  # as in 0.22.1 and earlier
    from mlx_lm.utils import generate_step

_DTYPES = {"fp32": mx.float32, "fp16": mx.float16, "bf16": mx.bfloat16}
# The argument of `generate_step` behind each option.
_ARGUMENTS = {
    "kv_bits": "kv_bits",
    "kv_group_size": "kv_group_size",
    "quantized_kv_start": "quantized_kv_start",
    "prefill_step": "prefill_step_size",
}


def run_cell(request: Json, chosen: Json, dtype: str | None) -> Json:
    """Loads the model and reads the cell's tokens, all turns on one cache."""
    used = _with_defaults(chosen)
    model = _load(Path(request["bundle"]), dtype)
    rotates = chosen.get("rotating") == "on"
    cache = _rotating_cache(model, request["capacity"]) if rotates else make_prompt_cache(model)
    arguments = {argument: used[name] for name, argument in _ARGUMENTS.items() if name in used}
    ballast = b"\1" * (request["ballast_mib"] << 20)
    seed = secrets.randbits(31)
    mx.random.seed(seed)

    talk, fed, times = Conversation(request), 0, [time.perf_counter()]
    for _ in talk.turns():
        for token in _turn(model, cache, talk.text[fed:], talk.wanted, request, arguments):
            talk.add(token)
            times.append(time.perf_counter())
        fed = len(talk.text) - 1

    details: Json = {"ballast_mib": len(ballast) >> 20, "cache": _layer_kinds(cache)}
    if chosen:
        _confirm_quantised(cache, used, fed)
        details["options"] = used
    if request["temperature"]:
        details["seed"] = seed
    return {
        "status": "ok",
        **talk.result,
        "bound_capacity": cache[0].max_size if rotates else None,
        "ttft_s": times[1] - times[0],
        "decode_s": times[-1] - times[1],
        "gpu": {"allocated_bytes": mx.get_peak_memory()} if mx.default_device() == mx.gpu else None,
        "details": details,
    }


def _with_defaults(chosen: Json) -> Json:
    """The options in force. Some releases leave the first 5,000 positions unquantised unless told."""
    parameters = inspect.signature(generate_step).parameters
    defaults = {"prefill_step": parameters["prefill_step_size"].default}
    if "kv_bits" in chosen:
        defaults |= {"kv_group_size": parameters["kv_group_size"].default, "quantized_kv_start": 0}
    return defaults | chosen


def _load(folder: Path, dtype: str | None) -> Any:
    try:
        model, config = load_model(folder)
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        detail = complaint(error, folder)
        raise Refusal(f"This release of mlx-lm cannot load the model: {detail}") from None
    _note_unread_rope(model, config)
    if dtype:
        model.set_dtype(_DTYPES[dtype])
        mx.eval(model.parameters())
    return model


def _note_unread_rope(model: Any, config: Json) -> None:
    """An app would run with the wrong base too, so the run goes ahead, and its log says why it will fail."""
    written = (config.get("rope_parameters") or {}).get("rope_theta")
    taken = getattr(getattr(model, "args", None), "rope_theta", None)
    if written and taken and written != taken and not getattr(model.args, "rope_parameters", None):
        print(
            f"mlx-lm took a rotary base of {taken:g}, not the {written:g} under `rope_parameters`. "
            "Add `rope_theta`, and any `rope_scaling`, at the top level of config.json."
        )


def _rotating_cache(model: Any, capacity: int) -> list[Any]:
    cache: list[Any] = make_prompt_cache(model, max_kv_size=capacity)
    if any(getattr(layer, "max_size", None) != capacity for layer in cache):
        raise Refusal(
            "This release of mlx-lm ignores `max_kv_size` for this kind of model, which makes its own cache, "
            "so an app's cache would not rotate either. Leave out `rotating`."
        )
    if capacity <= cache[0].keep:
        raise Refusal(
            f"A rotating cache always keeps its first {cache[0].keep} positions. Raise the capacity."
        )
    return cache


class _EndOfTurn(Exception):
    """Stops `generate_step` before it feeds the model the token that ended a reply."""


def _turn(
    model: Any, cache: list[Any], pending: list[int], length: int, request: Json, arguments: Json
) -> Iterator[int]:
    """Reads `pending` and gives up to `length` tokens, of which the last is not yet in the cache.

    `generate_step` works one token ahead, and drops that one. Asking for one fewer, and taking the last
    from the sampler, leaves the next turn a token to start from.
    """
    sample, end_ids = make_sampler(temp=request["temperature"]), request.get("end_ids")
    drawn: deque[Any] = deque()

    def sampler(logprobs: Any) -> Any:
        drawn.append(sample(logprobs))
        if end_ids and drawn[-1].item() in end_ids:
            raise _EndOfTurn
        return drawn[-1]

    steps = generate_step(
        mx.array(pending), model, max_tokens=length - 1, sampler=sampler, prompt_cache=cache, **arguments
    )
    try:
        for token, _ in steps:
            drawn.popleft()
            yield token
    except _EndOfTurn:
        pass
    except (NotImplementedError, ValueError) as error:
        if "kv_bits" in arguments and _is_declined_quantisation(error):
            raise Refusal(f"mlx-lm cannot quantise this cache: {error}") from None
        raise
    yield from (token.item() for token in drawn)


def _is_declined_quantisation(error: Exception) -> bool:
    """Whether MLX says that it does not do this, as for a rotating layer or a head narrower than a group."""
    return isinstance(error, NotImplementedError) or str(error).startswith("[quantize]")


def _layer_kinds(cache: list[Any]) -> dict[str, int]:
    kinds = [type(layer).__name__ for layer in cache]
    return {kind: kinds.count(kind) for kind in kinds}


def _confirm_quantised(cache: list[Any], used: Json, held: int) -> None:
    """mlx-lm skips, without a word, each layer that it cannot quantise."""
    is_due = "kv_bits" in used and held > used["quantized_kv_start"]
    if is_due and not any(getattr(layer, "bits", None) == used["kv_bits"] for layer in cache):
        raise Refusal("mlx-lm quantised no layer of this model's cache. Leave out `kv_bits`.")
