"""A runtime's own settings, which kvcliff passes on and tells apart without knowing what they mean."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from pydantic import GetCoreSchemaHandler
from pydantic_core import core_schema

OptionValue = bool | int | float | str

_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,99})(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?")


def typed_value(text: str) -> OptionValue:
    """What an unquoted value means: a number, `true`, `false`, or else text, as `on` and `007` are."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not _NUMBER.fullmatch(text):
        return text
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def shown_value(value: OptionValue) -> str:
    """A value as it is written in a config, with quotes only where it could be misread."""
    is_word = isinstance(value, str) and re.fullmatch(r"[\w./+-]+", value) and value.lower() != "null"
    return (
        str(value) if is_word and typed_value(str(value)) == value else json.dumps(value, ensure_ascii=False)
    )


class Options(Mapping[str, OptionValue]):
    """One cell's value of each option. Two sets are equal when their JSON is: 1, "1" and true all differ."""

    def __init__(self, values: Mapping[str, OptionValue] | None = None) -> None:
        self._values = dict(sorted((values or {}).items()))
        for name, value in self._values.items():
            if not isinstance(value, OptionValue) or (isinstance(value, float) and not math.isfinite(value)):
                raise ValueError(f"option {name!r:.60} takes a number, true, false or text")
        self.json = json.dumps(self._values, ensure_ascii=False)

    @classmethod
    @lru_cache(maxsize=1024)  # a table has few sets, and asks for one at each row
    def from_json(cls, text: str | None) -> "Options":
        """The set in an `options` column. An empty cell holds none."""
        values = json.loads(text or "{}")
        if not isinstance(values, dict):
            raise ValueError('options must be a JSON object, such as {"kv_bits": 8}')
        return cls(values)

    def __getitem__(self, name: str) -> OptionValue:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(self.json)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Options):
            return self.json == other.json
        return isinstance(other, dict) and self.json == json.dumps(
            other, ensure_ascii=False, sort_keys=True, default=repr
        )

    def __or__(self, changes: Mapping[str, OptionValue]) -> "Options":
        return Options({**self, **changes})

    def __repr__(self) -> str:
        return f"Options({self._values!r})"

    def __str__(self) -> str:
        return ", ".join(f"{name}={shown_value(value)}" for name, value in self.items())

    @classmethod
    def __get_pydantic_core_schema__(
        cls, source: Any, handler: GetCoreSchemaHandler
    ) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(
            cls,
            core_schema.dict_schema(core_schema.str_schema(), core_schema.any_schema()),
            serialization=core_schema.plain_serializer_function_ser_schema(dict, info_arg=False),
        )


NO_OPTIONS = Options()
