"""Options as they are typed on a command line."""

from collections.abc import Iterable

import yaml
from pydantic import TypeAdapter, ValidationError

from kvcliff.config.base import Name, Option
from kvcliff.config.yaml_text import scalar_value
from kvcliff.core.errors import KvcliffError
from kvcliff.core.options import Options, OptionValue


def parse_options(texts: Iterable[str]) -> Options:
    """Reads each `NAME=VALUE` as the matrix reads `options: {NAME: VALUE}`."""
    values: dict[str, OptionValue] = {}
    for text in texts:
        name, _, typed = (part.strip() for part in text.partition("="))
        if name in values:
            raise KvcliffError(f"The option {name!r:.60} is given twice. Keep one value.")
        try:
            node = yaml.compose(typed, yaml.SafeLoader)
            value = scalar_value(node, is_option=True) if isinstance(node, yaml.ScalarNode) else None
            values |= TypeAdapter(dict[Name, Option]).validate_python({name: value})
        except (yaml.YAMLError, ValidationError, RecursionError):
            raise KvcliffError(
                f"Write an option as NAME=VALUE with one value, such as kv_bits=8 (found {text!r:.60})."
            ) from None
    return Options(values)
