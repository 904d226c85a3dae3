"""Files under results/pins. Each is written once, and equal pins have equal bytes, so they merge."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from kvcliff._util.files import write_once
from kvcliff.core.errors import KvcliffError

PIN_FORMAT = 1

Pin = TypeVar("Pin", bound=BaseModel)


def keep_pin(path: Path, pin: BaseModel) -> None:
    """Writes a pin, unless there is one at `path` already."""
    if not path.exists():
        write_once(path, pin.model_dump_json(indent=1) + "\n")


def read_pin(path: Path, kind: type[Pin]) -> Pin:
    """Reads a pin as `kind`, with a clear error if it is damaged or from a newer kvcliff."""
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > PIN_FORMAT:
            raise KvcliffError(f"{path} is a pin from a newer kvcliff. Upgrade kvcliff.")
        return kind.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        raise KvcliffError(
            f"The pin {path} is damaged. Restore it from git, or delete it to pin afresh."
        ) from None
