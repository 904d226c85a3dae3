"""The pure search, on simulated faults."""

import random
from dataclasses import replace

import investigate_faults as faults
import pytest
from investigate_faults import Fault, Scene

from kvcliff.investigate.forecast import forecast
from kvcliff.investigate.question import Question
from kvcliff.investigate.search import advance
from kvcliff.investigate.trials import Attempt, Shape
from kvcliff.records import Settings

REPORTED = Question(
    axis="capacity",
    good=1024,
    bad=2048,
    base=Settings(capacity=2048, tokens=16),
    prompt_tokens=6,
    context=4096,
    shape=Shape(44, 8, 128),
)


def name(kind):
    return kind.__name__


def seeded(kind, count=12):
    for seed in range(count):
        rng = random.Random(f"test {seed}")
        fault = kind(Scene.random(rng))
        yield fault, fault.investigate(rng)


def on_the_reported_model(kind, edge, **changes):
    fault = replace(kind(Scene(REPORTED, edge, 4600 << 20, random.Random(0))), **changes)
    return fault, fault.investigate(random.Random(0))


@pytest.mark.parametrize("kind", faults.MONOTONE, ids=name)
def test_a_repeatable_monotone_fault_takes_at_most_25_runs(kind):
    for fault, diagnosis in seeded(kind):
        assert fault.runs <= 25
        assert diagnosis.first_bad == diagnosis.last_good + 1 and diagnosis.monotone
        assert fault.wrong_claims(diagnosis) == []
        assert fault.is_named_by(diagnosis)


@pytest.mark.parametrize("kind", faults.INSEPARABLE, ids=name)
def test_what_no_experiment_can_separate_stays_open(kind):
    for fault, diagnosis in seeded(kind):
        assert diagnosis.first_bad == diagnosis.last_good + 1
        assert diagnosis.named("supported") == []
        assert fault.causes <= set(diagnosis.named("open"))


@pytest.mark.parametrize(
    "kind", [faults.band, faults.only_aligned, faults.only_unaligned, faults.small_sizes_too], ids=name
)
def test_bands_and_alignment_are_seen(kind):
    for fault, diagnosis in seeded(kind):
        assert diagnosis.monotone is False
        assert fault.wrong_claims(diagnosis) == [] and fault.is_named_by(diagnosis)


@pytest.mark.parametrize("kind", [faults.obstructed, faults.near_a_memory_limit], ids=name)
def test_obstacles_never_lead_to_a_wrong_claim(kind):
    assert [fault.wrong_claims(diagnosis) for fault, diagnosis in seeded(kind, 80)] == [[]] * 80


@pytest.mark.parametrize(("kind", "edge"), [(faults.sequence_dimension, 2048), (faults.state_size, 1490)])
def test_predicted_places_need_no_bisection(kind, edge):
    fault, diagnosis = on_the_reported_model(kind, edge)
    assert diagnosis.first_bad == edge and fault.is_named_by(diagnosis)
    assert "bisect" not in diagnosis.trials.values()


@pytest.mark.parametrize(
    "kind", [faults.sequence_dimension, faults.state_size, faults.memory_pressure], ids=name
)
def test_an_edge_that_every_cause_predicts_is_decided_by_experiment(kind):
    question = replace(REPORTED, shape=Shape(32, 8, 128))  # 2^26 elements at 2048
    fault = kind(Scene(question, 2048, 4600 << 20, random.Random(0)))
    assert fault.is_named_by(fault.investigate(random.Random(0)))


def test_a_band_below_a_predicted_edge_becomes_the_edge():
    fault = Fault(
        REPORTED, set(), lambda t: t.settings.capacity >= 2048 or 1200 <= t.settings.capacity < 1450
    )
    diagnosis = fault.investigate(random.Random(0))
    assert (diagnosis.last_good, diagnosis.first_bad, diagnosis.monotone) == (1199, 1200, False)


def test_the_alignment_is_named():
    fault = Fault(REPORTED, set(), lambda t: t.settings.capacity > 1100 and t.settings.capacity % 64 == 0)
    diagnosis = fault.investigate(random.Random(0))
    assert diagnosis.first_bad == 1152
    assert "only multiples of" in diagnosis.notes[0]


def test_a_cache_that_binds_only_doublings_gives_a_range_and_the_cause():
    def doubles(trial):
        return "unbound" if trial.settings.strategy == "growing" and trial.settings.capacity % 1024 else None

    fault, diagnosis = on_the_reported_model(faults.growth_copy, 1500, obstacle=doubles)
    assert (diagnosis.last_good, diagnosis.first_bad) == (1024, 2048)
    assert fault.is_named_by(diagnosis) and "could not be narrowed" in diagnosis.notes[0]


def test_with_an_unknown_shape_two_probes_can_still_show_the_sequence_dimension():
    question = replace(REPORTED, shape=None)
    fault, diagnosis = on_the_reported_model(faults.sequence_dimension, 1700, question=question)
    assert fault.is_named_by(diagnosis) and fault.runs <= 25
    _, diagnosis = on_the_reported_model(faults.state_size, 1700, question=question)
    assert diagnosis.named("supported") == [] and "--state" in diagnosis.causes["state-size"].why


def test_evicting_may_cure_a_stale_cache_for_good():
    fault = Fault(REPORTED, {"compile-cache"}, lambda trial: False)
    fault.fails = lambda t: (
        t.settings.capacity >= 1700
        and not any(each.settings.compile_cache == "evicted" for each in [t, *fault.evidence])
    )
    diagnosis = fault.investigate(random.Random(0))
    assert diagnosis.first_bad == 1700 and fault.is_named_by(diagnosis)


@pytest.mark.parametrize("spared", range(3))
@pytest.mark.parametrize("edge", [1025, 1337, 1490, 2048])
def test_a_fault_that_spares_every_third_run_is_nondeterminism(edge, spared):
    fault = Fault(REPORTED, set(), lambda trial: False)
    fault.fails = lambda t: t.settings.capacity >= edge and fault.runs % 3 != spared
    diagnosis = fault.investigate(random.Random(0))
    assert diagnosis.named("supported") == ["nondeterminism"]
    assert diagnosis.last_good < edge <= diagnosis.first_bad


def test_a_disagreement_that_someone_else_recorded_counts():
    fault, _ = on_the_reported_model(faults.sequence_dimension, 2048)
    fault.evidence[REPORTED.at(4096)].append(Attempt("good"))
    assert fault.investigate(random.Random(0)).named("supported") == ["nondeterminism"]


def test_an_unfinished_search_claims_no_cause_and_retraces_its_steps():
    fault, diagnosis = on_the_reported_model(faults.state_size, 1800)
    known = {}
    while (partial := advance(REPORTED, known)).next:
        assert partial.named("open") == list(partial.causes) and partial.monotone is None
        known[partial.next.trial] = fault.evidence[partial.next.trial][: partial.next.attempts]
    assert known == fault.evidence and partial == diagnosis == advance(REPORTED, fault.evidence)


def test_the_forecast_is_what_happens_if_nothing_surprises():
    fault, _ = on_the_reported_model(faults.sequence_dimension, 2048)
    expected = forecast(REPORTED, {})
    assert len(expected) == fault.runs and {each.trial for each in expected} == set(fault.evidence)
