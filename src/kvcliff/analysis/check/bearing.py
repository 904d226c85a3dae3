"""What the checks in a table say against a real model's build. They only ever narrow a claim."""

from collections.abc import Sequence
from typing import Any

from kvcliff.analysis.check.document import Json, documents
from kvcliff.analysis.check.evidence import BLUNT_KINDS, outcome_of
from kvcliff.core.rows import Entry, Row, Table

GREETING = "first tokens"  # the prompt of the short run that shows whether a target takes test models at all
GREETING_TOKENS = 6
_UNLIKE_CHANCE = 4  # so many tokens in a row, from a program that does not compute the model


def checks_like(table: Table, row: Row) -> list[Json]:
    """The checks with test models like the row's bundle, on its build and with its options.

    One whose model the target has never been seen to compute is left out: a program that only knows the
    user's model answers nonsense for any other, and that says nothing of its cache.
    """
    own = table.test_bundles.get(row.bundle_id or "", ())
    if not own:
        return []
    entries = [
        each
        for each in table.entries
        if each.row.bundle_id in own and each.row.counts and each.row.build_key[1:] == row.build_key[1:]
    ]
    computed = {each.row.bundle_id for each in entries if computes(each)}
    return documents([each for each in entries if each.row.bundle_id in computed])


def computes(entry: Entry) -> bool:
    """Whether a test model's first tokens in this row came from that model, be they right or alarms."""
    if not (entry.case and entry.judgement):
        return False
    first, wrong = len(entry.case.prompt_ids) - 1, outcome_of(entry).wrong
    is_long_enough = any(len(record.token_ids) >= _UNLIKE_CHANCE for record in entry.case.records)
    kinds = {wrong.get(at) for at in range(first, first + _UNLIKE_CHANCE)}
    return is_long_enough and kinds.isdisjoint({"garbage", "mismatch"})


def findings_of(checks: Sequence[Json]) -> list[Json]:
    """Of all of them, lowest position first."""
    found = (finding for check in checks for finding in check["findings"])
    return sorted(found, key=lambda finding: (finding["position"], finding["capacity"]))


def size_of(finding: Json, row: Row) -> int:
    """The smallest cache, or with a dynamic one the fewest tokens, that a finding speaks against."""
    return int(finding["position"] + 1 if row.dynamic_cache else finding["capacity"])


def limited(envelope: dict[str, Any], checks: Sequence[Json]) -> dict[str, Any]:
    """The envelope, cut to the first position that a check found wrong, or to a smaller cache swept sound."""
    sound = [each["capacity"] for check in checks for each in check["covered"] if each["status"] == "sound"]
    for finding in findings_of(checks):
        # The model's own runs have already ruled this cache out, and a blunt fault shows in them too.
        largest, fails_above = envelope["largest_capacity"], envelope["fails_above"]
        if finding["kind"] in BLUNT_KINDS and largest and fails_above and finding["capacity"] > largest:
            continue
        limit = max([finding["position"], *(size for size in sound if size < finding["capacity"])])
        envelope = envelope | {
            name: min(envelope[name], limit) or None
            for name in ("max_tokens", "longest_run")
            if envelope[name]
        }
        envelope["fails_above"] = limit if fails_above is None else min(fails_above, limit)
    return envelope
