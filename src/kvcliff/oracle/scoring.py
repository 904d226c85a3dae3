"""Greedy references, and teacher-forced scores, from a loaded model."""

from __future__ import annotations

import copy
import inspect
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kvcliff.errors import KvcliffError
from kvcliff.oracle.loading import failure

# Positions in one forward pass. Logits are then [CHUNK, vocabulary] and eager attention
# [heads, CHUNK, length], however long the text is.
CHUNK = 256
_ROWS = 8  # of logits summarised at a time, so that the temporaries stay in the CPU's cache

Fields = dict[str, Any]


@dataclass
class _Text:
    """What the model has read so far."""

    ids: list[int] = field(default_factory=list)
    cache: Any = None
    next_logits: Tensor = field(default_factory=lambda: torch.empty(0))  # [1, vocabulary]


class Oracle:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._vocabulary = model.get_input_embeddings().num_embeddings
        self._context = getattr(model.config, "max_position_embeddings", None) or 1 << 62
        parameters = inspect.signature(model.forward).parameters
        self._can_skip_logits = "logits_to_keep" in parameters
        self._cache_name = "cache" if "cache" in parameters else "past_key_values"  # renamed during 5.x
        self._prompt = _Text()
        self._greedy: Fields = {}  # the start of that prompt's reference, as far as scores have shown it

    @torch.no_grad()
    def reference(self, prompt_ids: Sequence[int], tokens: int) -> Fields:
        """The fields of `data.Reference`. It does not stop at an end-of-sequence token."""
        text = self._after(prompt_ids)
        count = min(tokens, self._context - len(prompt_ids) + 1)
        steps: Fields = defaultdict(list, {name: known[:count] for name, known in self._greedy.items()})
        while len(steps["best_ids"]) < count:
            if unread := steps["best_ids"][len(text.ids) - len(prompt_ids) :]:
                self._read(text, unread, last_only=True)
            _summarise(text.next_logits, [int(text.next_logits.argmax())], steps)
        return {"token_ids": steps["best_ids"], "margins": steps["margins"]}

    @torch.no_grad()
    def score(self, prompt_ids: Sequence[int], token_ids: Sequence[int]) -> Fields:
        """The fields of `data.Score`."""
        text = self._after(prompt_ids)
        known = min(self._vocabulary, text.next_logits.shape[-1])
        room = self._context - len(prompt_ids)
        valid = next((at for at, token in enumerate(token_ids) if not 0 <= token < known), len(token_ids))
        ids = list(token_ids[: min(valid, room + 1)])
        steps: Fields = defaultdict(list, best_ids=[], gaps=[], margins=[])
        _summarise(text.next_logits, ids[:1], steps)
        fed = ids[:room]
        for start in range(0, len(fed), CHUNK):
            logits = self._read(text, fed[start : start + CHUNK])
            _summarise(logits, ids[start + 1 : start + 1 + CHUNK], steps)
            del logits  # or two chunks are held at once
        shown = next((at + 1 for at, best in enumerate(steps["best_ids"]) if best != ids[at]), len(ids))
        if shown > len(self._greedy.get("best_ids", ())):
            self._greedy = {name: steps[name][:shown] for name in ("best_ids", "margins")}
        return {**steps, "next_id": int(text.next_logits.argmax()) if len(fed) == len(token_ids) else None}

    def _after(self, prompt_ids: Sequence[int]) -> _Text:
        if self._prompt.ids != list(prompt_ids):
            if len(prompt_ids) > self._context or not all(
                0 <= token < self._vocabulary for token in prompt_ids
            ):
                raise KvcliffError(
                    f"A prompt of {len(prompt_ids)} tokens does not fit the oracle's model: it is longer "
                    f"than the context, or has ids outside the vocabulary of {self._vocabulary}. Change it."
                )
            self._prompt, self._greedy = _Text(), {}
            for start in range(0, len(prompt_ids), CHUNK):
                self._read(self._prompt, prompt_ids[start : start + CHUNK], last_only=True)
        return copy.deepcopy(self._prompt)

    def _read(self, text: _Text, ids: Sequence[int], *, last_only: bool = False) -> Tensor:
        """Appends `ids` to the text, and returns the logits that follow each."""
        text.ids.extend(ids)
        fed = text.ids if text.cache is None else ids  # a model that keeps no cache reads it all again
        options = {self._cache_name: text.cache, "use_cache": True}
        if self._can_skip_logits:
            options["logits_to_keep"] = 1 if last_only else len(ids)
        try:
            output = self._model(input_ids=torch.tensor([fed]), **options)
        except Exception as error:  # the model's own code may raise anything
            raise failure("run the model", error) from error
        logits: Tensor = output.logits[0, -len(ids) :]
        text.cache = getattr(output, self._cache_name, None)
        text.next_logits = logits[-1:].clone()
        return logits


def _summarise(logits: Tensor, chosen: Sequence[int], steps: Fields) -> None:
    """Appends to `steps` the figures of each chosen token. `logits` may have rows to spare."""
    for start in range(0, len(chosen), _ROWS):
        ids = torch.tensor(chosen[start : start + _ROWS])[:, None]
        rows = logits[start : start + len(ids)]
        peaks, best = rows.max(dim=1, keepdim=True)
        if not peaks.isfinite().all():
            raise KvcliffError(
                "The oracle's logits are not finite. Check the weights in the model's `source`."
            )
        below = (rows - peaks).clamp_(min=-1e4)  # a model may mask tokens with -inf
        own = below.gather(1, ids)
        weights = below.clamp(min=-80).exp_()  # smaller ones are denormal, and slow
        total = weights.sum(dim=1, keepdim=True)
        tail = (weights * (below <= own)).sum(dim=1, keepdim=True)
        second = weights.scatter_(1, best, 0).amax(dim=1, keepdim=True)
        steps["best_ids"] += best.flatten().tolist()
        for name, digits, values in (
            ("gaps", 5, -own),
            ("margins", 5, (1 - second) / total),
            ("peaks", 2, peaks),
            ("spreads", 3, -below.mean(dim=1)),
            ("doubts", 3, total.log()),
            ("surprises", 3, (total / tail).log()),
        ):
            steps[name] += [round(value, digits) or 0 for value in values.flatten().tolist()]
