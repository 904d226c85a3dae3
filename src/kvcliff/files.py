"""Writing files so that a kill or a full disk leaves the old content or the new, never a part."""

import contextlib
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def _staged(path: Path, content: bytes | str, *, durable: bool) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        with staged.open("xb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        yield staged
    finally:
        staged.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes | str, *, durable: bool = True) -> None:
    with _staged(path, content, durable=durable) as staged:
        staged.replace(path)


def write_once(path: Path, content: bytes | str) -> bool:
    """Create `path` unless it exists. Returns whether this call created it."""
    with _staged(path, content, durable=True) as staged:
        try:
            os.link(staged, path)
        except FileExistsError:
            return False
        except OSError:  # a file system without hard links
            if path.exists():
                return False
            staged.replace(path)
    return True


def write_json(path: Path, value: object) -> None:
    write_atomic(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")
