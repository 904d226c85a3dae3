"""The runner's side of the protocol, shared by the built-in runners. Standard library only.

A built-in runner is started as `MODULE OPTIONS probe` or `MODULE OPTIONS run REQUEST RESULT`,
in the study's folder. OPTIONS is the target's config as JSON, plus its `name`.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kvcliff._util.files import write_json
from kvcliff.core.errors import EXIT_NOT_NOW, KvcliffError, is_disk_full, plain_message

PROTOCOL = 1

Json = dict[str, Any]


def serve(probe: Callable[[Json], Json], run: Callable[[Json, Json], Json]) -> None:
    """`probe(options)` gives the identity; `run(options, request)` gives the result's own fields."""
    options, verb, *paths = sys.argv[1:]
    try:
        if verb == "probe":
            print(json.dumps(probe(json.loads(options))))
            return
        request = json.loads(Path(paths[0]).read_text(encoding="utf-8"))
        result = run(json.loads(options), request)
        write_json(Path(paths[1]), {"protocol": PROTOCOL, "run_id": request["run_id"], **result})
    except KvcliffError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
    except OSError as error:
        if not is_disk_full(error):
            raise
        print(plain_message(error), file=sys.stderr)
        sys.exit(EXIT_NOT_NOW)  # no fault of the runtime


def runner_module(runner: str) -> str:
    """The module to start for a built-in runner."""
    return f"kvcliff.runners.{'apple.' * (runner in ('ios', 'macos'))}{runner.replace('-', '_')}"


def refused(message: str) -> Json:
    return {"status": "refused", "token_ids": [], "bound_capacity": None, "message": message}


def turn_lengths(tokens: int, turns: int) -> list[int]:
    """How many tokens each turn reads. The last turn takes the remainder."""
    share = tokens // turns
    return [share] * (turns - 1) + [tokens - share * (turns - 1)]
