"""Value types that accept config as people type it."""

import os
import unicodedata
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from kvcliff.config import limits


class Section(BaseModel):
    """The loader leaves scalars as text, so `revision: 0123` or `1.10` arrives as it was typed."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def _printable(text: str) -> str:
    if any(unicodedata.category(each) in ("Cc", "Cs", "Zl", "Zp") for each in text):
        raise ValueError("must be one line of printable characters")
    return text


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _keyword(value: object) -> object:
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    return "fixed" if word.replace("_", "").replace("-", "") == "fixedsize" else word


Line = Annotated[str, Field(min_length=1), AfterValidator(_printable)]
Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH), AfterValidator(_printable)]
Program = Annotated[Line, AfterValidator(os.path.expanduser)]
TokenId = Annotated[int, Field(ge=0)]
Positions = Annotated[int, Field(ge=1, le=limits.CAPACITY)]
OneOrMore = BeforeValidator(_listed)
AnyCase = BeforeValidator(_keyword)
