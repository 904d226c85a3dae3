"""Which files make up a GGUF model, going by their names. Standard library only."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from kvcliff.core.errors import KvcliffError

_SHARD = re.compile(r"(.*)-\d{5}-of-(?!00000)(\d{5})\.gguf")


def shards_of(name: str) -> list[str]:
    """Every file of the split model that `name` belongs to, in order; any other file stands alone."""
    split = _SHARD.fullmatch(name)
    if not split:
        return [name]
    return [f"{split[1]}-{number:05}-of-{split[2]}.gguf" for number in range(1, int(split[2]) + 1)]


def whole_model(name: str, present: Collection[str], place: str) -> list[str]:
    """Every file of the model that `name` belongs to, or an error naming `place` if one is not `present`."""
    shards = shards_of(name)
    if missing := [shard for shard in shards if shard not in present]:
        raise KvcliffError(f"{place} lacks {missing[0]}, a part of a split model. It needs every part.")
    return shards


def model_to_load(names: Collection[str], place: str) -> str:
    """The file to give to llama.cpp. A vision projector (mmproj) beside it is no second model."""
    weights = (name for name in names if name.endswith(".gguf"))
    models = sorted({shards_of(name)[0] for name in weights if "mmproj" not in PurePosixPath(name).name})
    if len(models) != 1:
        some = f" ({', '.join(models[:5])}{', ...' if models[5:] else ''})" if models else ""
        raise KvcliffError(
            f"llama.cpp needs one .gguf model in {place}, and it has {len(models)}{some}. Name the file in "
            "the model's `bundle`, with `dir`, or with `repo` and `path`."
        )
    return whole_model(models[0], names, place)[0]
