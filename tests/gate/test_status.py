"""The criteria, on records that go through the real judge."""

import itertools

import pytest

from kvcliff.gate.criteria import Criteria
from kvcliff.gate.status import assess
from kvcliff.judge.policy import Policy
from kvcliff.oracle.data import Reference
from kvcliff.oracle.store import OracleStore, reference_name
from kvcliff.planning.snapshot import Snapshot
from kvcliff.records import Identity, ModelFacts, Record, Settings, TargetFacts
from kvcliff.tables.builds import measured_by_build
from kvcliff.tables.tabulate import tabulate

PROMPT = (1, 2, 3)
ANSWER = tuple(position % 50 + 10 for position in range(1100))
VOCABULARY, END = 100, ANSWER[40]
CHECKS = Criteria((2048, 4096), 1024, 0.7, 24, 1024).checks(len(PROMPT), has_compile_cache=True)
REQUIRED = [check for check in CHECKS if check.kind != "envelope"]
GARBAGE = {"token_ids": (VOCABULARY,) * 24}


@pytest.fixture
def status(tmp_path):
    """`change(settings, repeat)` gives how a run differs from a healthy one. None omits the run."""
    store = OracleStore(tmp_path)
    store.add(
        "source", reference_name(PROMPT), "v", Reference(token_ids=ANSWER, margins=(0.9,) * len(ANSWER))
    )

    def status(change=lambda settings, repeat: {}, more=()):
        runs = [(check.settings, repeat) for check in CHECKS for repeat in range(check.repeats)]
        records = [
            _record(settings, repeat).model_copy(update=fields)
            for settings, repeat in [*runs, *((settings, 0) for settings in more)]
            if (fields := change(settings, repeat)) is not None
        ]
        table = tabulate(
            Snapshot(models={}, targets={}, cells=[], policy=Policy(), reported=[]), records, store, []
        )
        entries = list(itertools.chain(*measured_by_build(table.entries).values()))
        return assess(CHECKS, PROMPT, entries)

    return status


def _record(settings, repeat):
    return Record(
        run_id=f"{settings} {repeat}",
        run_key="",
        cell_key=str(settings),
        model="m",
        target="t",
        prompt="p",
        settings=settings,
        repeat=repeat,
        prompt_ids=PROMPT,
        identity=Identity(device="d", os_build="1", compiler="c", runtime="r"),
        model_facts=ModelFacts(
            bundle_id="b", source_id="source", vocab_size=VOCABULARY, eos_ids=(END,), bytes_per_token=1e9
        ),
        target_facts=TargetFacts(bandwidth_gb_s=10),
        started="2026-01-01",
        status="ok",
        token_ids=ANSWER[: settings.tokens],
        bound_capacity=settings.capacity,
        decode_s=settings.tokens / 7,
        turns=settings.turns,
    )


def only(check, fields, repeat=None):
    return lambda settings, number: fields if settings == check.settings and repeat in (None, number) else {}


def guarded(settings, repeat):
    if settings.strategy == "growing":
        return {"bound_capacity": 1024, "token_ids": ANSWER[: min(settings.tokens, 1021)]}
    return GARBAGE if settings.capacity >= 2048 else {}


def test_healthy_runs_are_fixed(status):
    assert status().status == "fixed"


@pytest.mark.parametrize(
    "fields",
    [
        None,
        {"bound_capacity": None},
        {"bound_capacity": 8192},
        {"token_ids": ()},
        {"token_ids": ANSWER[:5]},
        {"decode_s": 0.01},
        {"status": "crashed", "token_ids": ()},
        {"status": "refused", "token_ids": ()},
        {"target_facts": TargetFacts(planted=True)},
    ],
)
def test_any_one_check_that_falls_short_leaves_it_untested(status, fields):
    assert {status(only(check, fields)).status for check in REQUIRED} == {"untested"}


def test_one_corrupt_attempt_anywhere_is_broken(status):
    assert {status(only(check, GARBAGE, repeat=0)).status for check in CHECKS} == {"broken"}


@pytest.mark.parametrize("fields", [None, {"bound_capacity": None}, {"status": "hung", "token_ids": ()}])
def test_both_repeats_must_be_seen(status, fields):
    greedy = [check for check in CHECKS if check.kind == "greedy"]
    assert {status(only(check, fields, repeat=1)).status for check in greedy} == {"untested"}


def test_a_long_run_that_ends_early_is_exact_but_not_enough(status):
    [long] = [check for check in CHECKS if check.kind == "long"]
    answer = status(only(long, {"token_ids": ANSWER[:41], "stop_reason": "eos"}))
    assert answer.status == "untested"
    assert [each.verdict for each in answer.outcomes if each.shortfall] == ["exact"]


def test_a_fault_outside_the_checks_counts_unless_ballast_caused_it(status):
    odd, pressed = Settings(capacity=1490), Settings(capacity=1490, ballast_mib=4000)

    def change(settings, repeat):
        return GARBAGE if settings.capacity == 1490 else {}

    assert status(change, more=[odd]).status == "broken"
    assert status(change, more=[pressed]).status == "fixed"


def test_the_guard_mitigates_and_leaves_fixed_caches_uncovered(status):
    answer = status(guarded)
    assert answer.status == "mitigated"
    assert {(each.row.strategy, each.row.capacity) for each in answer.not_covered} == {
        ("fixed", 2048),
        ("fixed", 4096),
    }


def test_a_guard_over_a_fixed_runtime_still_hides_growing_caches(status):
    answer = status(
        lambda settings, repeat: guarded(settings, repeat) if settings.strategy == "growing" else {}
    )
    assert (answer.status, answer.not_covered) == ("mitigated", [])


@pytest.mark.parametrize("strategy", ["growing", "fixed"])
def test_a_fault_below_the_cap_is_not_mitigated(status, strategy):
    def change(settings, repeat):
        below = (settings.capacity, settings.strategy) == (1024, strategy)
        return GARBAGE if below else guarded(settings, repeat)

    assert status(change).status == "broken"


def test_a_capped_run_with_no_tokens_is_not_right(status):
    def change(settings, repeat):
        return {"bound_capacity": 1024, "token_ids": ()} if settings.strategy == "growing" else {}

    assert status(change).status == "untested"


def test_every_warm_run_comes_before_the_first_eviction():
    caches = [check.settings.compile_cache for check in CHECKS]
    assert "warm" not in caches[caches.index("evicted") :]
