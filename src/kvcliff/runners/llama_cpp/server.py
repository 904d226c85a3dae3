"""A `llama-server` program: which build it is, and running it on loopback."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import re
import secrets
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kvcliff.core.errors import KvcliffError
from kvcliff.runners.sdk import Json


def build_names(program: str, version: str) -> Json:
    """The probe's `label` and `facts`, from the program's path and the version that it prints.

    conda-forge builds outside llama.cpp's history, so its programs call themselves build 1, and its
    CPU and GPU variants print the same. Only the package's record tells them apart.
    """
    if package := _conda_package(Path(program).resolve()):
        release = package["version"]
        return {
            "label": f"b{release}" if release.isdecimal() else release,
            "facts": {"package": f"{release} {package['build']}"},
        }
    number = re.search(r"^(\d+) |\bbuild (\d+)", version)
    build = int(number[1] or number[2]) if number else 0
    return {"label": f"b{build}"} if build > 1 else {}  # a shallow clone counts 0 or 1 commits


def _conda_package(program: Path) -> Json | None:
    for record in (program.parent.parent / "conda-meta").glob("llama.cpp-[0-9]*.json"):
        package: Json = json.loads(record.read_bytes())
        if f"{program.parent.name}/{program.name}" in package["files"]:
            return package
    return None


_LOOPBACK = "127.0.0.1"
# The server parses even a plain completion as a chat reply, and answers HTTP 500 to output that is not
# UTF-8, which is just what a corrupt run gives. This parser reads nothing. Older builds ignore the field.
_NO_PARSER = json.dumps({"parsers": [{"type": "epsilon"}], "rules": {}, "root": 0})
# The judge expects draws from the whole distribution. A GGUF's metadata can switch on the last two.
_TEMPERATURE_ONLY = {"samplers": ["temperature"], "mirostat": 0, "dynatemp_range": 0}


class Rejected(Exception):
    """The server answered a request with an error."""


class Failed(Rejected):
    """The error is the server's own, such as a failed computation, and no refusal of the request."""


@dataclass(frozen=True)
class Server:
    """A running llama-server."""

    port: int
    key: str  # so that no other local user can use it, and no other server is mistaken for it

    def call(self, path: str, body: Json | None = None) -> Json:
        """Posts `body`, or else gets the path, and gives the answer."""
        connection = http.client.HTTPConnection(_LOOPBACK, self.port)
        with contextlib.closing(connection):
            headers = {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        if response.status >= http.client.INTERNAL_SERVER_ERROR:
            raise Failed(text[:500])
        if response.status != http.client.OK:
            raise Rejected(text[:500])
        answer: Json = json.loads(text)
        return answer

    def bound_capacity(self) -> int | None:
        """The length of the cache, as the server reports it."""
        bound: int | None = self.call("/props").get("default_generation_settings", {}).get("n_ctx")
        return bound

    def adds_start_token(self) -> bool:
        """Whether the model's texts open with a special token, which a context shift then keeps."""
        return bool(self.call("/tokenize", {"content": "", "add_special": True})["tokens"])

    def complete(self, ids: Sequence[int], tokens: int, temperature: float) -> Json:
        """Up to `tokens` tokens. It stops at an end of sequence: `ignore_eos` would change the logits."""
        return self.call(
            "/completion",
            {
                "prompt": list(ids),
                "n_predict": tokens,
                "temperature": temperature,
                **_TEMPERATURE_ONLY,
                "chat_parser": _NO_PARSER,
                "cache_prompt": True,
                "return_tokens": True,
            },
        )


def _free_port() -> int:
    with socket.socket() as listener:
        listener.bind((_LOOPBACK, 0))
        return int(listener.getsockname()[1])


@contextlib.contextmanager
def started(program: str, model: Path, capacity: int, args: Sequence[str] = ()) -> Iterator[Server]:
    """Runs a server for the block. It shares our output and process group, so it ends if we are killed."""
    server = Server(_free_port(), secrets.token_hex(16))
    command = [
        program,
        "-m",
        str(model),
        "-c",
        str(capacity),
        "-np",
        "1",
        "--no-context-shift",
        "--no-warmup",
    ]
    if threads := os.environ.get("KVCLIFF_THREADS") or os.environ.get("OMP_NUM_THREADS"):
        command += ["-t", threads]
    command += [*args, "--host", _LOOPBACK, "--port", str(server.port)]
    # These variables would change results without changing the target's identity.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_ARG_")}
    process = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, env=environment | {"LLAMA_API_KEY": server.key}
    )
    try:
        while not _ready(server):
            if process.poll() is not None:
                raise KvcliffError(
                    f"llama-server ended with status {process.returncode} before it was ready."
                )
            time.sleep(0.05)
        yield server
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(2)
        process.kill()
        process.wait()


def _ready(server: Server) -> bool:
    try:
        server.call("/props")
    except (OSError, http.client.HTTPException, Rejected):
        return False
    return True
