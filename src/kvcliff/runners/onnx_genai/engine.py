"""One cell through onnxruntime-genai's `Generator`, all turns on one cache."""

from __future__ import annotations

import json
import os
import re
import secrets
import time
from typing import Any

import onnxruntime_genai as og

from kvcliff.runners.environment import complaint
from kvcliff.runners.sdk import Conversation, Json, Refusal

# The judge expects the model's own distribution, whatever the bundle's `search` section asks for.
_PLAIN_SEARCH = {"num_beams": 1, "min_length": 0, "no_repeat_ngram_size": 0, "repetition_penalty": 1.0}
_UNFIT_HEADS = re.compile(r"head_size (shall|must) be a multiple.*")


class _Engine:
    def __init__(self, request: Json, search: Json, described: Json, flushes: bool) -> None:
        ends = described.get("eos_token_id", [])
        ends = sorted({*(ends if isinstance(ends, list) else [ends]), *request.get("end_ids", ())})
        overlay: Json = {"eos_token_id": ends} if request.get("end_ids") else {}
        if threads := os.environ.get("KVCLIFF_THREADS") or os.environ.get("OMP_NUM_THREADS"):
            overlay["decoder"] = {"session_options": {"intra_op_num_threads": int(threads)}}
        try:
            config = og.Config(request["bundle"])
            config.overlay(json.dumps({"model": overlay}))
            self.model = og.Model(config)
            self.params = og.GeneratorParams(self.model)
            self.params.set_search_options(**search)
        except RuntimeError as error:
            detail = complaint(error, request["bundle"])
            raise Refusal(
                f"This release of onnxruntime-genai cannot load the model with these settings: {detail}"
            ) from None
        self._generator = og.Generator(self.model, self.params)
        self._described, self._flushes = described, flushes
        self._is_behind = False  # the generator's last token has not been through the model

    def tell(self, text: list[int]) -> None:
        """Appends what the generator lacks: the prompt, an end of sequence (it drops those), a message."""
        held = self._generator.get_sequence(0)
        if len(held) and held[-1] != text[len(held) - 1]:
            raise Refusal("This release keeps an end of turn that the model's template replaces.")
        if len(held) == len(text):
            return
        if self._is_behind and self._flushes:
            self._generator.get_logits()  # `append_tokens` would leave that token out of the cache
        try:
            self._generator.append_tokens(text[len(held) :])
        except RuntimeError as error:
            if unfit := _UNFIT_HEADS.search(str(error)):
                raise Refusal(f"onnxruntime cannot run this model's attention: {unfit[0]}.") from None
            raise

    def next_token(self) -> int:
        before = len(self._generator.get_sequence(0))
        self._generator.generate_next_token()
        self._is_behind = len(self._generator.get_sequence(0)) > before
        return int(self._generator.get_next_tokens()[0])

    def last_call_length(self) -> int:
        """How many tokens the model was last given at once."""
        name = self._described["decoder"].get("inputs", {}).get("input_ids", "input_ids")
        return int(self._generator.get_input(name).shape[-1])

    def longest_layer(self) -> int | None:
        """The most positions that a layer's keys have room for. None if the model shows no keys."""
        decoder, lengths = self._described["decoder"], []
        pattern = decoder.get("outputs", {}).get("present_key_names", "present.%d.key")
        for layer in range(decoder["num_hidden_layers"]):
            try:
                lengths.append(int(self._generator.get_output(pattern % layer).shape[-2]))
            except RuntimeError:  # a recurrent layer, or a type that NumPy lacks
                continue
        return max(lengths, default=None)


def run_cell(request: Json, chosen: Json, described: Json) -> Json:
    """Loads the model and reads the cell's tokens. `described` is the `model` section of its config."""
    search = _search(request, chosen, described["vocab_size"])
    engine = _Engine(request, search, described, flushes=chosen.get("flush_reply") != "off")
    ballast = b"\1" * (request["ballast_mib"] << 20)

    talk, times = Conversation(request), [time.perf_counter()]
    engine.tell(talk.text)
    if "chunk_size" in chosen and engine.last_call_length() > chosen["chunk_size"]:
        raise Refusal("onnxruntime-genai ignores `chunk_size` for this kind of model. Leave it out.")
    for _ in talk.turns():
        while talk.wanted:
            engine.tell(talk.text)
            talk.add(engine.next_token())
            times.append(time.perf_counter())

    longest = engine.longest_layer()
    is_shared = longest != len(talk.text) - 1  # otherwise each step copies the cache into one a token longer
    used = chosen | {"share_buffer": "on" if is_shared else "off"} if longest else chosen
    if "share_buffer" in chosen and (not longest or used != chosen):
        raise Refusal(f"The cache does not bear out `share_buffer: {chosen['share_buffer']}`. Leave it out.")
    details = {"ballast_mib": len(ballast) >> 20, "device": engine.model.device_type, "options": used}
    if request["temperature"]:
        details["seed"] = search["random_seed"]
    bound = longest
    if longest and (not is_shared or _only_slides(described["decoder"])):
        bound, details["longest_layer"] = _length_limit(engine.params), longest
    return {
        "status": "ok",
        **talk.result,
        "bound_capacity": bound,
        "ttft_s": times[1] - times[0],
        "decode_s": times[-1] - times[1],
        "details": details,
    }


def _search(request: Json, chosen: Json, vocabulary: int) -> Json:
    search = {**_PLAIN_SEARCH, "max_length": request["capacity"], "do_sample": bool(request["temperature"])}
    if request["temperature"]:
        search |= {"temperature": request["temperature"], "top_k": vocabulary, "top_p": 1.0}
        search["random_seed"] = secrets.randbits(31)
    if "share_buffer" in chosen:
        search["past_present_share_buffer"] = chosen["share_buffer"] == "on"
    if "chunk_size" in chosen:
        search["chunk_size"] = chosen["chunk_size"]
    return search


def _only_slides(decoder: Json) -> bool:
    layers = decoder.get("sliding_window", {}).get("layers", ())
    return bool(len(layers) == decoder["num_hidden_layers"])


def _length_limit(params: Any) -> int | None:
    """The `max_length` in force, for a cache with no tensor of that length. Older releases do not say."""
    return int(params.get_search_options()["max_length"]) if hasattr(params, "get_search_options") else None
