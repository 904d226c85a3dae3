"""Running the oracle on a batch of prompts and outputs, with one load of the model."""

import contextlib
import json
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kvcliff._util.hashing import key_of
from kvcliff._util.locks import held
from kvcliff.core.errors import KvcliffError
from kvcliff.core.project import Project
from kvcliff.core.records import Frozen
from kvcliff.models.environments import run_worker
from kvcliff.models.oracle.architecture import needs_checked_answers
from kvcliff.models.oracle.data import Reference, Score
from kvcliff.models.oracle.store import CHECKED, OracleStore, reference_name, score_name
from kvcliff.models.pins.fetch import fetch
from kvcliff.models.pins.origin import Origin

REFERENCE_TOKENS = 24  # generating is slow; an output's later tokens are judged by its score

Ids = tuple[int, ...]


class Oracle(Frozen):
    """What computes a model's expected tokens: its source weights, interpreter and library versions."""

    source: Origin
    libraries: dict[str, str]
    python: str | None = None
    trust_remote_code: bool = False

    @property
    def libraries_key(self) -> str:
        """Names the library versions in the file names of stored answers."""
        doubted = needs_checked_answers(self.source.descriptors.get("config.json", {}))
        return (CHECKED if doubted else "") + key_of(self.libraries)[:8]


@dataclass
class Wanted:
    """A batch of work for one oracle: prompts to continue, and outputs to score."""

    references: dict[Ids, int] = field(default_factory=dict)  # prompt: how many tokens
    scores: set[tuple[Ids, Ids]] = field(default_factory=set)  # prompt, output

    def __bool__(self) -> bool:
        return bool(self.references or self.scores)


def reference_length(prompt_ids: Ids, context: int | None) -> int:
    """How many reference tokens to generate after a prompt, within the model's context."""
    return max(1, min(REFERENCE_TOKENS, context - len(prompt_ids))) if context else REFERENCE_TOKENS


def compute(project: Project, oracle: Oracle, wanted: Wanted, *, here: bool = False) -> None:
    """Computes and stores the `wanted` answers that are not stored yet.

    It starts a worker process. With `here` it stays in this process where it can, so that many small
    batches import torch once.
    """
    source_id, libraries = oracle.source.id, oracle.libraries_key
    with held(project.work / "locks" / f"oracle-{source_id}"), tempfile.TemporaryDirectory() as folder:
        store, scratch = OracleStore(project.oracle), Path(folder)

        def missing(tasks: Iterable[tuple[str, dict[str, object]]]) -> list[dict[str, object]]:
            return [
                {**task, "out": str(scratch / f"{name}.out")}
                for name, task in tasks
                if not store.has(source_id, name, libraries)
            ]

        references = missing(
            (reference_name(prompt), {"prompt_ids": prompt, "tokens": tokens})
            for prompt, tokens in wanted.references.items()
        )
        scores = missing(
            (score_name(prompt, output), {"prompt_ids": prompt, "token_ids": output})
            for prompt, output in sorted(wanted.scores)
        )
        if not references and not scores:
            return
        source, _ = fetch(project, oracle.source)
        work = f"{len(references)} to generate, {len(scores)} to score"
        print(f"Oracle {oracle.source.label}: {work}", file=sys.stderr, flush=True)
        job = {
            "source": str(source),
            "trust_remote_code": oracle.trust_remote_code,
            "references": references,
            "scores": scores,
        }
        doing = f"run the oracle of {oracle.source.label}"
        try:
            if here and not oracle.python and not oracle.trust_remote_code:
                _work_here(job, doing)
            else:
                module = "kvcliff.models.oracle.worker"
                run_worker(module, job, python=oracle.python, cwd=project.root, scratch=scratch, doing=doing)
        finally:  # keep what was finished before a failure
            for out in scratch.glob("*.out"):
                kind = Score if out.name.startswith("score") else Reference
                store.add(source_id, out.stem, libraries, kind.model_validate_json(out.read_bytes()))


def _work_here(job: dict[str, Any], doing: str) -> None:
    from kvcliff.models.oracle.worker import work

    try:
        with contextlib.redirect_stdout(sys.stderr):
            work(json.loads(json.dumps(job)))
    except Exception as error:  # as from a worker process: whatever went wrong, one message
        raise KvcliffError(f"Could not {doing}. {error}") from None
