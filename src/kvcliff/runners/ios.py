"""`runner: ios`."""

import shutil

from kvcliff.errors import NotSetUp
from kvcliff.runners.program import Json, serve


def probe(options: Json) -> Json:
    if not shutil.which("xcrun"):
        raise NotSetUp("it needs a Mac with Xcode 27 (no `xcrun` here). To use another Mac, set `host:`.")
    raise NotSetUp("its runner is not built. Run `kvcliff setup ios`.")


def run(options: Json, request: Json) -> Json:
    return probe(options)


if __name__ == "__main__":
    serve(probe, run)
