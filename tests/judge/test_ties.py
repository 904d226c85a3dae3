from judge.builders import TRUTH, case, output, published, unscored

from kvcliff.judge import ties
from kvcliff.judge.policy import Policy
from kvcliff.judge.verdicts import judge


def warnings(*cases):
    return ties.warnings(cases, judge(cases, Policy()), Policy())


def test_one_warning_for_a_prompt_however_many_cells_use_it():
    strayed = unscored((*TRUTH[:2], *TRUTH[20:34]))
    cells = [case(strayed, tokens=16, capacity=size, reference=published(2)) for size in (256, 512)]
    (warning,) = warnings(*cells)
    assert "'p' has a near tie on model 'm' at token 2 (margin 0.0016)" in warning


def test_none_for_wide_margins_a_sample_or_a_tie_that_did_not_matter():
    assert warnings(case(unscored(TRUTH[:16]), tokens=16, reference=published(2))) == []
    assert warnings(case(output())) == []
    assert warnings(case(output(), reference=published(2), settings={"temperature": 0.7})) == []
    assert warnings(case(unscored(TRUTH[:4]), tokens=4, reference=published(9))) == []


def test_past_the_reference_only_ties_on_the_oracles_own_path_count():
    def tied_at_50(gaps):
        ids, score = output(gaps, 64)
        margins = tuple(0.001 if at == 50 else 0.9 for at in range(64))
        return case((ids, score.model_copy(update={"margins": margins})), tokens=64)

    assert "at token 50" in warnings(tied_at_50({50: 0.01}))[0]
    assert warnings(tied_at_50({})) == []
    assert warnings(tied_at_50({30: 9.0, 50: 0.01})) == []
