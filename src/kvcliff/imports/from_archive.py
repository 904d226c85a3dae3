"""The rows of someone's kvcliff archive, as this kvcliff's judge finds them."""

from pathlib import Path

from kvcliff.archive.verify import verify
from kvcliff.imports.reading import Reading, Unreadable, claim
from kvcliff.rows import Entry
from kvcliff.secondhand import ClaimEntry
from kvcliff.secondhand.store import ImportedClaim


def _claim(entry: Entry) -> ImportedClaim:
    row = entry.row
    if isinstance(entry, ClaimEntry):  # second-hand already, and equal to our own copy if we have one
        return entry.claim
    columns = {name: getattr(row, name) for name in ImportedClaim.model_fields if hasattr(row, name)}
    evidence = "planted" if row.evidence == "planted" else "imported"
    columns |= {"evidence": evidence, "note": row.reason, "other_columns": {}}
    return claim(None, **columns)


def read(path: Path) -> Reading:
    result = verify(path)
    if result.problems or not result.table:
        raise Unreadable(f"it does not pass `kvcliff verify`. {result.problems[0].rstrip('.')}")
    claims = [_claim(entry) for entry in result.table.entries if entry.row.verdict != "not-run"]
    if not claims:
        raise Unreadable("it holds no result")
    return Reading("kvcliff archive", claims, result.notes)
