from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st
from judge.builders import REFERENCE, case, judged, output, published, unscored

from kvcliff.core.proof import PASSING
from kvcliff.judge.policy import Policy
from kvcliff.judge.verdicts import judge

LENGTH = 48
RANK = {"exact": 0, "drift": 1, "plausible": 1, "suspect": 2, "corrupt": 3}

precisions = st.sampled_from(["fp32", "fp16", "int8", "int4"])
sizes = st.floats(-4, 1.5).map(lambda exponent: 10**exponent)
damage = st.dictionaries(st.integers(0, LENGTH - 1), sizes, max_size=8)
outputs = st.builds(output, st.sampled_from([{}, {3: 0.01}, {3: 2.0}]) | damage, st.sampled_from([9, LENGTH]))
extras = st.fixed_dictionaries(
    {},
    optional={"bound_capacity": st.sampled_from([None, 256]), "decode_s": st.sampled_from([0.1, 1.0, 9.0])},
)
attempts = st.sampled_from(["crashed", "hung", "refused"]) | st.builds(lambda o, e: (*o, e), outputs, extras)


@st.composite
def studies(draw):
    keys = {"precision": draw(precisions), "tokens": LENGTH, "target_facts": {"reference": "mac"}}
    places = st.tuples(
        st.sampled_from([256, 1024, 2048]),
        st.sampled_from(["phone", "mac"]),
        st.sampled_from(["fixed", "growing"]),
    )
    return [
        case(
            *draw(st.lists(attempts, min_size=1, max_size=3)),
            capacity=capacity,
            target=target,
            settings={"strategy": strategy},
            **keys,
        )
        for capacity, target, strategy in draw(st.lists(places, min_size=1, max_size=8, unique=True))
    ]


@given(
    st.integers(0, LENGTH - 1),
    precisions,
    st.sampled_from([None, "length", "eos"]),
    st.sampled_from([None, 1024, 2048]),
    st.sampled_from([0.0, 0.7]),
    st.sampled_from([REFERENCE, published(), None]),
)
def test_a_prefix_is_never_exact_nor_any_other_pass(length, precision, stop, bound, temperature, reference):
    ids, score = output(length=length)
    keys = {"tokens": LENGTH, "precision": precision, "reference": reference, "stop_reason": stop}
    attempt = (ids, score) if reference is REFERENCE else unscored(ids)
    short = case(attempt, bound_capacity=bound, settings={"temperature": temperature}, **keys)
    assert judged(short).verdict not in PASSING


@given(damage, damage, precisions, st.booleans(), st.sampled_from([0.0, 0.7]))
def test_more_damage_never_improves_a_verdict(gaps, more, precision, with_control, temperature):
    keys = {"tokens": LENGTH, "precision": precision, "settings": {"temperature": temperature}}
    control = [case(output(gaps, LENGTH), capacity=256, **keys)] * with_control
    worse = {at: gaps.get(at, 0) + more.get(at, 0) for at in gaps | more}
    ids, score = output(worse, LENGTH, swap={at: 3000 + at for at in more})
    before = judged(*control, case(output(gaps, LENGTH), **keys))
    after = judged(*control, case((ids, score), **keys))
    assert RANK[after.verdict] >= RANK[before.verdict]


@given(studies(), st.randoms(use_true_random=False))
def test_the_order_of_cases_and_records_does_not_matter(cases, random):
    order = random.sample(range(len(cases)), len(cases))
    shuffled = [
        replace(cases[at], records=random.sample(cases[at].records, len(cases[at].records))) for at in order
    ]
    expected = judge(cases, Policy())
    assert judge(shuffled, Policy()) == [expected[at] for at in order]


@given(studies())
def test_a_pass_has_every_token_at_the_capacity_asked_for(cases):
    for each, judgement in zip(cases, judge(cases, Policy()), strict=True):
        assert judgement.reason.endswith(".") and "\n" not in judgement.reason
        if judgement.verdict in PASSING:
            assert len(judgement.record.token_ids) == LENGTH
            assert all(
                (r.bound_capacity or 1 << 20) >= each.settings.capacity for r in each.records if r.token_ids
            )
