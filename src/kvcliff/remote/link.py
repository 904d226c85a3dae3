"""Messages over the ssh session's stdin and stdout: a line of kind and length, then that many bytes."""

from __future__ import annotations

import json
import threading
from typing import IO

# What a login script prints comes before this.
GREETING = b"kvcliff agent 1\n"


class Dropped(Exception):
    """The other side has gone."""


class Link:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._sending = threading.Lock()

    def send(self, kind: str, payload: bytes = b"") -> None:
        try:
            with self._sending:
                self._outgoing.write(f"{kind} {len(payload)}\n".encode() + payload)
                self._outgoing.flush()
        except (OSError, ValueError):
            raise Dropped from None

    def send_json(self, kind: str, value: object) -> None:
        self.send(kind, json.dumps(value).encode())

    def receive(self) -> tuple[str, bytes]:
        try:
            kind, length = self._incoming.readline(100).decode().split()
            payload = self._incoming.read(int(length))
        except (OSError, ValueError):
            raise Dropped from None
        if len(payload) != int(length):
            raise Dropped
        return kind, payload
