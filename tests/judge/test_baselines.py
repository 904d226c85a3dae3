"""The run at the smallest capacity, and the `reference:` target."""

import pytest
from judge.builders import SOUP, TRUTH, case, judged, output, published, unscored, verdicts

NOISY = output({3: 2.0, 17: 1.5})  # a healthy int4 model
OTHER = output({3: 2.0, 9: 2.5, 17: 1.0})
GARBAGE = output(dict.fromkeys(range(24), 20.0))


def int4(attempt, capacity, **keys):
    return case(attempt, capacity=capacity, precision="int4", **keys)


def test_int4_noise_that_the_control_shares_is_drift():
    assert verdicts(int4(NOISY, 4096), int4(NOISY, 256), int4(NOISY, 2048)) == ["drift"] * 3


def test_alone_it_is_suspect_and_says_what_would_decide():
    judgement = judged(int4(NOISY, 2048))
    assert judgement.verdict == "suspect"
    assert "at a smaller capacity" in judgement.reason


def test_leaving_the_control_is_suspect_and_with_far_larger_gaps_corrupt():
    judgement = judged(int4(NOISY, 256), int4(OTHER, 2048))
    assert (judgement.verdict, judgement.first_divergence, judgement.onset) == ("suspect", 3, 9)
    assert "capacity 256" in judgement.reason
    damaged = int4(output({3: 2.0} | dict.fromkeys(range(9, 14), 5.0)), 2048)
    assert verdicts(damaged) == ["suspect"]
    assert verdicts(int4(NOISY, 256), damaged) == ["drift", "corrupt"]


def test_at_int8_a_near_tie_may_fall_either_way_at_each_capacity():
    assert verdicts(case(output(), capacity=256), case(output({5: 0.05}))) == ["exact", "drift"]


def test_at_int8_a_gap_that_only_bf16_logits_excuse_must_be_the_controls_too():
    coarse = output({5: 0.9}, peak=-100.0)
    assert verdicts(case(coarse, capacity=256), case(coarse)) == ["drift", "drift"]
    assert verdicts(case(output(), capacity=256), case(coarse)) == ["exact", "suspect"]


def test_a_corrupt_control_excuses_nothing():
    assert verdicts(int4(GARBAGE, 256), int4(GARBAGE, 2048)) == ["corrupt", "corrupt"]
    broken_later = output({3: 2.0, 17: 1.5, 40: 30.0}, 48)
    assert verdicts(int4(broken_later, 256, tokens=48), int4(NOISY, 2048)) == ["corrupt", "suspect"]


def test_a_flaky_control_excuses_nothing():
    assert verdicts(case(NOISY, OTHER, capacity=256, precision="int4"), int4(NOISY, 2048)) == [
        "flaky",
        "suspect",
    ]


def test_a_control_vouches_only_for_the_tokens_it_has():
    longer = int4(output({3: 2.0, 17: 1.5, 40: 3.0}, 48), 2048, tokens=48)
    assert verdicts(int4(NOISY, 256), longer) == ["drift", "suspect"]


@pytest.mark.parametrize(
    "elsewhere",
    [
        {"target": "mac"},
        {"build": "24A2"},
        {"bundle": "other"},
        {"prompt": (1,)},
        {"settings": {"temperature": 0.7}},
    ],
)
def test_a_control_is_the_same_target_build_bundle_and_prompt(elsewhere):
    assert judged(int4(NOISY, 256, **elsewhere), int4(NOISY, 2048)).verdict == "suspect"


@pytest.mark.parametrize(
    ("small", "large", "expected"),
    [
        (TRUTH[:2] + TRUTH[50:88], TRUTH[:2] + TRUTH[50:88], ["drift", "drift"]),
        (TRUTH[:2] + TRUTH[50:88], TRUTH[:2] + TRUTH[90:128], ["plausible", "suspect"]),
        (TRUTH[:40], TRUTH[:40], ["plausible", "plausible"]),
        (TRUTH[:40], TRUTH[:30] + TRUTH[90:100], ["plausible", "suspect"]),
        (TRUTH[:40], TRUTH[:20] + SOUP[:20], ["plausible", "corrupt"]),
        (TRUTH[:40], TRUTH[:20] + (0,) * 20, ["plausible", "corrupt"]),
        (TRUTH[50:90], TRUTH[50:90], ["corrupt", "corrupt"]),
    ],
)
def test_the_control_decides_where_a_published_oracle_cannot(small, large, expected):
    keys = {"tokens": 40, "reference": published(near_tie_at=2)}
    assert verdicts(case(unscored(small), capacity=1024, **keys), case(unscored(large), **keys)) == expected


def test_agreement_with_the_reference_target_on_its_current_build():
    phone = case(output({10: 9.0}), target_facts={"reference": "mac"})
    mac, old_mac = (
        case(output(), target="mac"),
        case(output({2: 9.0}), target="mac", build="old", current=False),
    )
    assert judged(mac, old_mac, phone).reference_agreement == "10/24"
    assert judged(old_mac, phone).reference_agreement == "2/24"
    assert judged(case(output(), target="mac", capacity=1024), phone).reference_agreement is None
    assert judged(case("crashed", target="mac"), phone).reference_agreement is None
    assert (
        judged(mac, case(output(length=9), target_facts={"reference": "mac"})).reference_agreement == "9/24"
    )
