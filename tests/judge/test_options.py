"""Runs are held only to those with the same options."""

import pytest
from judge.builders import case, judged, output

OTHER = {"options": {"kv_bits": 4}}


@pytest.mark.parametrize(("settings", "verdict"), [({}, "drift"), (OTHER, "suspect")])
def test_a_baseline_vouches_only_for_its_own_options(settings, verdict):
    rough = output({5: 2.0})
    baseline = case(rough, capacity=1024, precision="int4")
    assert judged(baseline, case(rough, precision="int4", settings=settings)).verdict == verdict


@pytest.mark.parametrize(("settings", "impossible"), [({}, True), (OTHER, False)])
def test_a_speed_is_held_only_to_runs_with_the_same_options(settings, impossible):
    slow = case(output(), capacity=1024, decode_s=10)
    assert judged(slow, case(output(), decode_s=1, settings=settings)).impossible_speed == impossible
