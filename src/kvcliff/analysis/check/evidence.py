"""What one run of a check asks, and what its row of the table shows, position by position."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kvcliff.analysis.check.spans import Spans, within
from kvcliff.core.proof import PASSING, Attempt
from kvcliff.core.rows import Entry
from kvcliff.judge import closed_form
from kvcliff.judge.case import Case

PROMPT_PREFIX = "check-"
# These say only that the token is wrong. A prompt cannot switch them off, and the output does not recover.
BLUNT_KINDS = frozenset({"garbage", "mismatch", "rope-factors", "crash", "hang", "gpu"})


@dataclass(frozen=True, order=True)
class Trial:
    """One run. Its first token comes from the prefill, and each later one from a step of decoding."""

    prompt: int  # how many tokens
    tokens: int
    tested: Spans  # the positions of the prompt at which the tests are on

    @classmethod
    def of(cls, prompt: int, tokens: int, tested: Spans | None = None) -> "Trial":
        """By default, every position that can be is tested."""
        return cls(prompt, tokens, within([(0, prompt)] if tested is None else tested, 1, prompt - 1))


@dataclass(frozen=True)
class Outcome:
    """All attempts at a trial. What any of them got wrong stays wrong."""

    wrong: Mapping[int, str] = field(default_factory=dict)  # the kind, by the position that gave the token
    read: int = 0  # how many tokens came from the cell as it was asked for
    failure: str | None = None  # a kind of fault that has no position: crash, hang or gpu
    remark: str = ""  # why it failed, or fell short
    run_ids: tuple[str, ...] = ()

    @property
    def is_faulty(self) -> bool:
        """Whether it speaks against the runtime."""
        return bool(self.wrong or self.failure)


Evidence = Mapping[Trial, Outcome]


def is_check(entry: Entry) -> bool:
    """Whether `kvcliff check` asked for this row."""
    return (
        entry.case is not None
        and (entry.row.prompt or "").startswith(PROMPT_PREFIX)
        and bool(trial_of(entry.case))
    )


def trial_of(case: Case) -> Trial | None:
    """The trial that a cell's runs were of, if a check could have asked for them."""
    settings = case.settings
    tested = (
        closed_form.tested_in(case.prompt_ids)
        if case.model_facts.closed_form
        else ((0, len(case.prompt_ids)),)
    )
    if tested is None or settings.temperature or settings.ballast_mib or settings.turns > 1:
        return None
    return Trial.of(len(case.prompt_ids), settings.tokens, tested)


def outcome_of(entry: Entry) -> Outcome:
    """Reads a row that has run."""
    assert entry.case and entry.judgement
    case, attempts = entry.case, entry.judgement.each_attempt
    wrong: dict[int, str] = {}
    for attempt in attempts:
        wrong = _wrong_tokens(case, attempt) | wrong
    failures = [(kind, attempt) for attempt in attempts if (kind := _failure(case, attempt))]
    read = max((_tokens_read(case, attempt) for attempt in attempts), default=0)
    return Outcome(
        wrong=dict(sorted(wrong.items())),
        read=read,
        failure=failures[0][0] if failures else None,
        remark=failures[0][1].reason
        if failures
        else attempts[-1].reason
        if read < case.settings.tokens
        else "",
        run_ids=tuple(record.run_id for record in case.records),
    )


def _wrong_tokens(case: Case, attempt: Attempt) -> dict[int, str]:
    last_of_prompt, output = len(case.prompt_ids) - 1, attempt.record.token_ids[: case.settings.tokens]
    if case.model_facts.closed_form and case.reference:
        pairs = enumerate(zip(output, case.reference.token_ids, strict=False), start=last_of_prompt)
        return {at: closed_form.kind_of(token, right) for at, (token, right) in pairs if token != right}
    if not (attempt.finding and attempt.finding.verdict == "corrupt"):
        return {}
    onset = min(attempt.finding.onset or 0, len(output) - 1)
    return dict.fromkeys(range(last_of_prompt + onset, last_of_prompt + len(output)), "mismatch")


def _failure(case: Case, attempt: Attempt) -> str | None:
    if attempt.record.gpu and attempt.record.gpu.failed:
        return "gpu"
    return {"crashed": "crash", "hung": "hang"}.get(attempt.verdict)


def _tokens_read(case: Case, attempt: Attempt) -> int:
    """Tokens prove nothing if they are in doubt, or came from another cache than the one asked for."""
    record = attempt.record
    is_judged = attempt.finding and attempt.finding.verdict in PASSING | {"corrupt"}
    is_capped = record.bound_capacity is not None and record.bound_capacity < case.settings.capacity
    if not (is_judged and attempt.confirmed) or is_capped or attempt.too_fast:
        return 0
    return min(len(record.token_ids), case.settings.tokens)
