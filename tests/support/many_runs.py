"""Runs many requests in one process of a runtime's own Python, since its start costs more than its runs.

`python many_runs.py MODULE` reads `[[keys, request], ...]`, and prints the results as its last line.
"""

import contextlib
import importlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path

_SOURCE = Path(__file__).resolve().parents[2] / "src"


def run_all(python, module, calls):
    """The result of each named `(keys, request)`. What a run printed is its `message`."""
    done = subprocess.run(
        [python, "-P", __file__, module],
        input=json.dumps(list(calls.values())),
        env=os.environ | {"PYTHONPATH": str(_SOURCE)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return dict(zip(calls, json.loads(done.stdout.splitlines()[-1]), strict=True))


def _result(runner, keys, request):
    from kvcliff.runners.sdk import Refusal, refused

    try:
        with contextlib.redirect_stdout(io.StringIO()) as log:
            return runner.run(keys, request) | {"message": log.getvalue()}
    except Refusal as refusal:
        return refused(str(refusal))


if __name__ == "__main__":
    runner = importlib.import_module(sys.argv[1])
    print("\n" + json.dumps([_result(runner, *call) for call in json.load(sys.stdin)]))
