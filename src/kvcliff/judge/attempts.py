"""From findings to one cell's verdict: what each attempt really tested, and whether they agree."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kvcliff.judge import symptoms
from kvcliff.judge.case import PASSING, Case, Verdict
from kvcliff.judge.findings import Finding
from kvcliff.judge.speed import tokens_per_s
from kvcliff.records import Record

_BEST_FIRST: tuple[Verdict, ...] = (
    "exact",
    "drift",
    "plausible",
    "truncated",
    "capped",
    "suspect",
    "corrupt",
)
_SEVERITY = {verdict: rank for rank, verdict in enumerate(_BEST_FIRST)}
_MESSAGE_LENGTH = 200
_FAILURES = {
    "refused": "the runtime refused the cell",
    "crashed": "the runner crashed",
    "hung": "the runner hung",
}


class Attempt(NamedTuple):
    verdict: Verdict
    reason: str
    record: Record
    finding: Finding | None = None
    symptom: str | None = None


def has_output(record: Record) -> bool:
    return record.status == "ok" and bool(record.token_ids)


def outputs_agree(outputs: Sequence[tuple[int, ...]], asked: int) -> bool:
    """A runner may return a few more tokens than asked, and not always as many."""
    longest = max(outputs, key=len)
    return all(ids == longest or (len(ids) >= asked and ids == longest[: len(ids)]) for ids in outputs)


def weigh(record: Record, finding: Finding, case: Case) -> Attempt:
    """A fault outranks a cap, so `capped` and `truncated` always mean right as far as it went."""
    settings, bound, read = case.settings, record.bound_capacity, len(record.token_ids)
    verdict, reason, symptom = finding.verdict, finding.reason, finding.symptom
    capped = bound is not None and bound < settings.capacity
    if verdict not in PASSING:
        reason += f" ({symptom})" if symptom else ""
        reason += f"; only {bound} of capacity {settings.capacity} was bound" if capped else ""
    elif capped:
        verdict = "capped"
        reason = f"the runtime bound {bound}, so capacity {settings.capacity} was not tested; {reason}"
    elif read < settings.tokens and not _ends_with_oracle(record, finding, case):
        verdict, symptom = "truncated", symptoms.EARLY_END
        reason = f"only {read} of {settings.tokens} tokens came back; so far {reason}"
    else:
        if read < settings.tokens:
            reason += ", up to the end of the sequence"
        if bound is None:
            verdict, reason = "plausible", f"{reason}, but the capacity that was bound is unknown"
        elif settings.turns > 1 and record.turns != settings.turns:
            verdict, reason = "plausible", f"{reason}, but the runner did not confirm {settings.turns} turns"
    return Attempt(verdict, reason, record, finding, symptom)


def _ends_with_oracle(record: Record, finding: Finding, case: Case) -> bool:
    """Runners differ on whether they return the end-of-sequence token itself."""
    ids, eos_ids, score = record.token_ids, case.model_facts.eos_ids, finding.score
    known = case.reference.token_ids if case.reference else ()
    if ids[-1] in eos_ids and record.stop_reason != "length":
        if case.settings.temperature or known[: len(ids)] == ids:
            return True
        return score is not None and score.best_ids[-1] in eos_ids
    if record.stop_reason != "eos":
        return False
    if len(ids) < len(known) and known[: len(ids)] == ids:
        return known[len(ids)] in eos_ids
    return score is not None and score.next_id in eos_ids


def combine(attempts: Sequence[Attempt], case: Case, steady: bool) -> Attempt:
    """The cell's verdict. `attempts` are those with output; the other records stay in the reason."""
    if len(case.records) == 1 and attempts:
        return attempts[0]
    failures = sorted((record for record in case.records if not has_output(record)), key=_age)
    if attempts:
        chosen = _of_outputs(attempts, case, steady)
    else:
        last = failures.pop()
        chosen = Attempt("truncated" if last.status == "ok" else last.status, _failure(last), last)
    if not failures:
        return chosen
    kinds = _tally(["empty" if record.status == "ok" else record.status for record in failures])
    others = f"{len(failures)} other attempt{'s' * (len(failures) > 1)} gave no output ({kinds})"
    return chosen._replace(reason=f"{chosen.reason}; {others}")


def _of_outputs(attempts: Sequence[Attempt], case: Case, steady: bool) -> Attempt:
    worst = max(attempts, key=lambda each: (_SEVERITY[each.verdict], *_prominence(each.record)))
    verdicts = [attempt.verdict for attempt in attempts]
    passed = [attempt for attempt in attempts if attempt.verdict in PASSING]
    if not case.settings.temperature and (not steady or 0 < len(passed) < len(attempts)):
        outputs = Counter(attempt.record.token_ids for attempt in attempts)
        odd = len(attempts) - (max(outputs.values()) if len(outputs) > 1 else len(passed))
        reason = f"{odd} of {len(attempts)} attempts disagree with the rest ({_tally(verdicts)})"
        return worst._replace(verdict="flaky", reason=f"{reason}; in the worst, {worst.reason}")
    if len(passed) == len(attempts):
        # Among attempts that pass, one that saw what was bound supersedes one that did not.
        seen = [
            attempt for attempt in passed if attempt.finding and attempt.verdict == attempt.finding.verdict
        ]
        return max(seen or passed, key=lambda each: (_SEVERITY[each.verdict], *_prominence(each.record)))
    if len(set(verdicts)) > 1:
        count = f"{verdicts.count(worst.verdict)} of {len(attempts)} attempts"
        return worst._replace(reason=f"in {count}, {worst.reason}")
    return worst


def _prominence(record: Record) -> tuple[float, str, str]:
    """The fastest of equal attempts is shown, so that an impossible speed is never hidden."""
    return (tokens_per_s(record) or 0.0, *_age(record))


def _age(record: Record) -> tuple[str, str]:
    return record.started, record.run_id


def _tally(words: Sequence[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in sorted(Counter(words).items()))


def _failure(record: Record) -> str:
    what = _FAILURES.get(record.status, "no tokens came back")
    message = " ".join(record.message.split()).rstrip(".")
    if len(message) > _MESSAGE_LENGTH:
        message = f"{message[: _MESSAGE_LENGTH // 2]} ... {message[-_MESSAGE_LENGTH // 2 :]}"
    return f"{what}: {message}" if message else what
