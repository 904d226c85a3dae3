"""Token ids as text for the report, where the model's tokenizer is on this machine."""

import contextlib
from collections.abc import Callable
from functools import cache
from pathlib import Path

from kvcliff.errors import KvcliffError
from kvcliff.files import write_once
from kvcliff.project import Project
from kvcliff.prompts.tokenizer import Tokenizer, load_definition
from kvcliff.rows import Entry

Pieces = Callable[[int], str]


def _kept(project: Project, bundle_id: str) -> Path:
    return project.work / "tokenizers" / f"{bundle_id}.json"


def keep_tokenizer(project: Project, bundle_id: str, tokenizer: Tokenizer | None) -> None:
    """By bundle, so that the rows of an older revision keep their text."""
    if tokenizer and not _kept(project, bundle_id).exists():
        with contextlib.suppress(KvcliffError):  # the report falls back to ids
            if tokenizer.definition:
                write_once(_kept(project, bundle_id), tokenizer.definition.read_bytes())


def pieces_in(project: Project) -> Callable[[Entry], Pieces | None]:
    @cache
    def for_bundle(bundle_id: str) -> Pieces | None:
        try:
            tokenizer = load_definition(_kept(project, bundle_id))
        except KvcliffError:  # absent, or damaged
            return None
        size = tokenizer.get_vocab_size()
        # Decoded after another token, a piece keeps the space that some decoders strip from a start.
        anchor = tokenizer.encode("a", add_special_tokens=False).ids[-1:]
        start = len(tokenizer.decode(anchor, skip_special_tokens=False))

        @cache
        def piece(token_id: int) -> str:
            if not 0 <= token_id < size:
                return f"<{token_id}>"
            return str(tokenizer.decode([*anchor, token_id], skip_special_tokens=False)[start:])

        return piece

    return lambda entry: for_bundle(entry.row.bundle_id) if entry.row.bundle_id else None
