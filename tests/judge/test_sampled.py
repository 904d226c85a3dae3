import pytest
from judge.builders import SOUP, TRUTH, case, judged, output, published, unscored


def sampled(*attempts, temperature=0.7, **keys):
    return judged(case(*attempts, settings={"temperature": temperature}, **keys))


def test_a_sample_is_never_exact():
    judgement = sampled(output())
    assert (judgement.verdict, judgement.first_divergence) == ("plausible", None)


def test_gaps_are_held_to_the_temperature():
    adventurous = output(dict.fromkeys(range(0, 24, 4), 4.0))
    assert sampled(adventurous, temperature=1.0).verdict == "plausible"
    assert sampled(adventurous, temperature=0.1).verdict == "corrupt"


def test_the_onset_of_soup():
    judgement = sampled(output(dict.fromkeys(range(8, 24), 18.0), swap=dict(enumerate(SOUP[:16], 8))))
    assert (judgement.verdict, judgement.onset, judgement.symptom) == ("corrupt", 8, "soup")


def test_one_repeated_id_is_corrupt_though_no_single_draw_surprises():
    stuck = output(dict.fromkeys(range(24), 1.0), swap=dict.fromkeys(range(24), 0))
    assert sampled(stuck).symptom == "one repeated id"
    assert sampled(output(dict.fromkeys(range(24), 1.0))).verdict == "plausible"


def test_samples_may_differ_but_one_corrupt_sample_counts():
    assert sampled(output({2: 1.0}), output({3: 1.0})).verdict == "plausible"
    judgement = sampled(output({2: 1.0}), output({3: 30.0}))
    assert judgement.verdict == "corrupt"
    assert "1 of 2 attempts" in judgement.reason


@pytest.mark.parametrize("reference", [None, published()])
@pytest.mark.parametrize(
    ("ids", "verdict"),
    [
        (TRUTH[50:74], "plausible"),
        (SOUP[:24], "corrupt"),
        ((0,) * 24, "corrupt"),
        (TRUTH[50:55], "truncated"),
    ],
)
def test_with_no_weights_only_the_ids_speak(reference, ids, verdict):
    assert sampled(unscored(ids), reference=reference).verdict == verdict


def test_a_sample_that_waits_for_its_score_does_not_pass():
    assert sampled(unscored(TRUTH[50:74])).verdict == "suspect"
