"""transformers' `generate` as a `command` target that imports torch once, and not for each of its runs.

kvcliff's `torch` runner has a loop of its own, so it would not meet a bug of `generate`.

    resident.py listen SOCKET SETTINGS_JSON   in the release's Python; it forks for each run
    resident.py SOCKET                        the target's command
"""

from __future__ import annotations

import json
import socket
import socketserver
import sys
import traceback
from pathlib import Path


def listen(path: str, settings: dict) -> None:
    """Answers requests until it is ended."""
    import transformers
    from drivers import transformers_generate

    transformers.LlamaForCausalLM  # noqa: B018 (the slow part of the import is lazy)

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            request = json.loads(self.rfile.readline())
            answer: dict = {"runtime": f"transformers {transformers.__version__}, generate {settings}"}
            try:
                if request:
                    generate = transformers_generate(Path(request["bundle"]), request["capacity"], settings)
                    answer["token_ids"] = generate(request["prompt_ids"], request["tokens"])[0]
            except Exception:
                answer["error"] = traceback.format_exc()
            self.wfile.write(json.dumps(answer).encode())

    class Server(socketserver.ForkingMixIn, socketserver.UnixStreamServer):
        pass

    Server(path, Handler).serve_forever()


def relay(path: str) -> None:
    """Speaks kvcliff's protocol for the process that listens at `path`."""
    from kvcliff.runners.sdk import require_room, serve

    def ask(request: dict) -> dict:
        with socket.socket(socket.AF_UNIX) as link:
            link.connect(path)
            link.sendall(json.dumps(request).encode() + b"\n")
            answer = json.load(link.makefile())
        if "error" in answer:
            sys.exit(answer["error"])
        return answer

    def probe(keys: dict) -> dict:
        return {"device": path, "os_build": "", "compiler": "", "settings": [], "cache": "dynamic", **ask({})}

    def run(keys: dict, request: dict) -> dict:
        require_room(request)
        return {"token_ids": ask(request)["token_ids"], "bound_capacity": None}

    serve(probe, run)


if __name__ == "__main__":
    if sys.argv[1] == "listen":
        listen(sys.argv[2], json.loads(sys.argv[3]))
    else:
        relay(sys.argv[1])
