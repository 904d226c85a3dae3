"""Checking a Core AI LanguageBundle's metadata.json the way Apple's loader reads it."""

from typing import Literal

from pydantic import BaseModel, Field, StrictInt, ValidationError

from kvcliff.core.errors import KvcliffError
from kvcliff.core.protocol import first_problem
from kvcliff.models.pins.origin import Origin


class Language(BaseModel, defer_build=True):
    """The `language` section of a bundle's metadata.json."""

    tokenizer: str
    vocab_size: StrictInt = Field(gt=0)
    max_context_length: StrictInt = Field(gt=0)


class _Assets(BaseModel, defer_build=True):
    main: str


class _Metadata(BaseModel, defer_build=True):
    metadata_version: Literal["0.2"]
    kind: Literal["llm", "vlm"]
    name: str
    assets: _Assets
    language: Language


def language_of(bundle: Origin) -> Language | None:
    """A Core AI bundle's vocabulary and context, or an error if Core AI would not load its metadata.

    None for a bundle of another kind, such as a GGUF file.
    """
    fields = bundle.descriptors.get("metadata.json")
    remedy = "Point at the folder that holds the bundle's metadata.json and its .aimodel."
    if fields is None:
        if any(".aimodel" in name for name in bundle.files):
            raise KvcliffError(f"The bundle {bundle.label} has no metadata.json. {remedy}")
        return None
    if "assetVersion" in fields:
        raise KvcliffError(f"{bundle.label}/metadata.json belongs to an asset, not to a bundle. {remedy}")
    try:
        metadata = _Metadata.model_validate(fields)
    except ValidationError as error:
        raise KvcliffError(
            f"Core AI would not load {bundle.label}/metadata.json ({first_problem(error)}). Export the "
            "bundle again, with metadata_version 0.2."
        ) from None
    asset = metadata.assets.main.removeprefix("./").rstrip("/")
    if not any(name == asset or name.startswith(f"{asset}/") for name in bundle.files):
        raise KvcliffError(
            f"{bundle.label}/metadata.json names the asset {asset!r}, which is missing. Restore it, or "
            "correct `assets.main`."
        )
    return metadata.language
