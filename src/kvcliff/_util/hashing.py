"""Stable hashes. Stored keys depend on them, so their input encoding never changes."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

KEY_LENGTH = 20


def sha256_of(value: object) -> str:
    """The hex digest of a JSON value, whatever the order of its keys."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def key_of(value: object) -> str:
    """A short id for a JSON value, as used in cell keys and file names."""
    return sha256_of(value)[:KEY_LENGTH]


def device_hash(device_id: str) -> str:
    """An anonymous stand-in for a device's id, used in the ledger and in the name of its lock."""
    return sha256_of(["device", device_id])[:12]


def sha256_of_file(path: Path) -> str:
    """The hex digest of a file, read in blocks since weights can be larger than memory."""
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
