"""Having an oracle score every output in the ledger that it has not seen."""

from collections.abc import Sequence

from kvcliff.oracle.jobs import Oracle, compute
from kvcliff.oracle.store import OracleStore
from kvcliff.planning.snapshot import Snapshot
from kvcliff.project import Project
from kvcliff.records import Record
from kvcliff.tables.cases import cases_of
from kvcliff.tables.oracle_answers import wanted_from


def score(
    project: Project, oracle: Oracle, snapshot: Snapshot, records: Sequence[Record], *, here: bool = False
) -> None:
    store = OracleStore(project.oracle)
    wanted = wanted_from(oracle.source.id, oracle.libraries_key, cases_of(snapshot, records, store), store)
    if wanted:
        compute(project, oracle, wanted, here=here)
