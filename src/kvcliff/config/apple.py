"""The keys of `runner: ios` and `runner: macos`."""

from pydantic import Field

from kvcliff.config.base import Line, Section


class Runtime(Section):
    """The Swift package that holds the inference engine."""

    repo: Line = "https://github.com/john-rocky/coreai-models"
    revision: Line = "0.2.0-zoo"


class MacosOptions(Section):
    runtime: Runtime = Runtime()
    frozen_after_s: float = Field(default=180, ge=2)  # without a heartbeat, or between two tokens


class IosOptions(MacosOptions):
    device: Line | None = None  # a label that `kvcliff setup` ties to a phone, or a model, name or UDID
