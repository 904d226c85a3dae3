"""The keys of `runner: ios` and `runner: macos`."""

from kvcliff.config.base import Line, Section


class Runtime(Section):
    """The Swift package that holds the inference engine."""

    repo: Line = "https://github.com/john-rocky/coreai-models"
    revision: Line = "0.2.0-zoo"


class MacosOptions(Section):
    runtime: Runtime = Runtime()


class IosOptions(MacosOptions):
    device: Line | None = None
