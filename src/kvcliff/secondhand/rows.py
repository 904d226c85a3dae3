"""Second-hand claims as rows of the verdict table."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kvcliff.config.reported import Claim, Report
from kvcliff.judge.case import PASSING, Verdict
from kvcliff.rows import Entry, Row
from kvcliff.secondhand.store import ImportedClaim, read_imports

_COPIED = {field.name for field in dataclasses.fields(Row)} & set(ImportedClaim.model_fields)


@dataclass(frozen=True, slots=True, kw_only=True)
class ClaimEntry(Entry):
    claim: ImportedClaim


def _verdict(claim: Claim) -> Verdict | None:
    """The claimed verdict, unless the claim's own figures rule it out."""
    if claim.verdict not in PASSING:
        return claim.verdict
    if claim.capacity and claim.bound_capacity is not None and claim.bound_capacity < claim.capacity:
        return "capped"
    return "plausible" if claim.temperature else claim.verdict


def _reason(claim: ImportedClaim, verdict: Verdict | None) -> str:
    said = claim.note or claim.verdict or "no word on correctness"
    parts = [said.rstrip(".")]
    if verdict == "capped" and claim.bound_capacity is not None and claim.capacity:
        parts.append(f"bound {claim.bound_capacity} where {claim.capacity} was asked")
    elif verdict != claim.verdict:
        parts.append("sampled output cannot show equality")
    if claim.worked_out:
        parts.append("the capacity was worked out, not observed")
    if claim.tokens_per_s_range:
        parts.append("{:g} to {:g} tokens/s".format(*claim.tokens_per_s_range))
    return f"{'Reported' if claim.evidence == 'reported' else 'Imported'}: {'; '.join(parts)}."


def _entry(
    claim: ImportedClaim, models: Mapping[str, float | None], targets: Mapping[str, float | None]
) -> ClaimEntry:
    bandwidth = claim.bandwidth_gb_s or targets.get(claim.target or "")
    bytes_per_token = claim.bytes_per_token or models.get(claim.model or "")
    ceiling = claim.ceiling_tokens_per_s
    if ceiling is None and bandwidth and bytes_per_token:
        ceiling = bandwidth * 1e9 / bytes_per_token
    speed = claim.tokens_per_s_range[0] if claim.tokens_per_s_range else claim.tokens_per_s
    verdict = _verdict(claim)
    columns: dict[str, Any] = claim.model_dump(include=_COPIED) | {
        "verdict": verdict,
        "reason": _reason(claim, verdict),
        "current": False,
        "ceiling_tokens_per_s": ceiling,
        "impossible_speed": claim.impossible_speed or bool(speed and ceiling and speed > ceiling),
    }
    return ClaimEntry(row=Row(**columns), text=claim.text, claim=claim)


def without_repeats(files: Iterable[Sequence[ImportedClaim]]) -> Iterator[ImportedClaim]:
    """A row that several files hold stands once. Equal rows within one file are separate runs."""
    seen: Counter[str] = Counter()
    for claims in files:
        here: Counter[str] = Counter()
        for claim in claims:
            key = claim.model_dump_json(exclude={"source"})
            here[key] += 1
            if here[key] > seen[key]:
                yield claim
        seen |= here


def reported_claims(report: Report) -> list[ImportedClaim]:
    return [
        ImportedClaim(**claim.model_dump(), evidence="reported", source=report.source)
        for claim in report.claims()
    ]


def entries(
    reports: Sequence[Report],
    imports_folder: Path,
    models: Mapping[str, float | None],
    targets: Mapping[str, float | None],
) -> list[Entry]:
    """`models` gives bytes per token by name, and `targets` bandwidth in GB/s."""
    files = [reported_claims(report) for report in reports]
    for each in read_imports(imports_folder):
        source = f"{each.name} ({each.kind})"
        files.append([claim.completed({"source": source}) for claim in each.claims()])
    return [_entry(claim, models, targets) for claim in without_repeats(files)]
