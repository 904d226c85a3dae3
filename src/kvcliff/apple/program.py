"""The two verbs that the Apple runners add to the protocol, so that they too work through `host:`.

`inspect` prints what can be seen of the device, set up or not. `setup ANSWERS` builds and installs
the runner and prints `{"done": ...}`, or prints `{"ask": KEY, ...}` where it needs one more answer.
"""

from __future__ import annotations

import json
import signal
import sys
from collections.abc import Callable

from kvcliff.apple.builds import load_build
from kvcliff.apple.tools import selected_xcode
from kvcliff.errors import KvcliffError, NotNow, reported_plainly
from kvcliff.runners.program import Json, serve


def serve_apple(
    probe: Callable[[Json], Json],
    run: Callable[[Json, Json], Json],
    inspect: Callable[[Json], Json],
    setup: Callable[[Json, Json], Json],
) -> None:
    def run_or_wait(options: Json, request: Json) -> Json:
        try:
            return run(options, request)
        except OSError as error:  # this machine's trouble, which must not be filed as the device's
            raise NotNow(f"{error}. Fix that and run again.") from None

    # Unwind when told to stop, so that the app on the phone is stopped too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    options, verb, *arguments = sys.argv[1:]
    with reported_plainly():
        if verb == "inspect":
            print(json.dumps(inspect(json.loads(options))))
        elif verb == "setup":
            print(json.dumps(setup(json.loads(options), json.loads(arguments[0]))))
        else:
            serve(probe, run_or_wait)


def xcode_change(options: Json) -> str | None:
    """Advice for a runner that another Xcode built than the one now selected."""
    try:
        built, selected = load_build(options).xcode, selected_xcode()
    except KvcliffError:
        return None
    if built == selected:
        return None
    return (
        f"Its runner was built by {built}, and {selected} is now selected. "
        f"Run `kvcliff setup {options['runner']}` to test with that."
    )
