"""The search: a pure function from the evidence so far to the diagnosis and the next experiment.

It takes the fault to be repeatable until one cell both passes and fails. Then it takes the same steps
again, with a reader that needs many passes to clear a cell, and finds the edge by the posterior.
"""

import math
from dataclasses import replace

from kvcliff.analysis.investigate.conditions import (
    SWITCHES,
    conditions_of,
    runs_to_reduce,
    simplify,
    undecided_switches,
)
from kvcliff.analysis.investigate.edge import (
    allowed_doubt,
    find_edge,
    locate,
    look_beyond,
    on_axis,
    posterior,
    results_by_size,
    tallies,
)
from kvcliff.analysis.investigate.ends import NoEdge, NoSizePasses, check_good_end, reproduce
from kvcliff.analysis.investigate.evidence import (
    Disagreement,
    EvidenceReader,
    Experiment,
    Needed,
    Observation,
    Observations,
    Trial,
)
from kvcliff.analysis.investigate.experiments import (
    excluded_by_failure,
    needed_settings,
    paired_cells,
    separate,
    settle,
)
from kvcliff.analysis.investigate.findings import CauseFinding, Conclusion, Edge, Findings, untried
from kvcliff.analysis.investigate.pattern import describe_pattern, trace
from kvcliff.analysis.investigate.position import position_of
from kvcliff.analysis.investigate.posterior import Tally, passes_to_clear, rate_rises, share_missed
from kvcliff.analysis.investigate.question import Question
from kvcliff.analysis.investigate.sizes import halvings

# Runs beside those of a plain bisection. With its 10 for a range of 1,024, they make 25.
RUNS_FOR_ENDS = 2
RUNS_FOR_PREDICTIONS = 2  # a wider range takes these, before it takes more than USUAL_RUNS
RUNS_TO_CONFIRM = 2
RUNS_BEYOND = 2
RUNS_FOR_CAUSES = 7
RUNS_FOR_A_REBUILD = 2  # at most; optional runs make room for the first
RUNS_TO_GAIN_CONFIDENCE = 3  # of those left over, which go to more sizes if it is high enough
USUAL_RUNS = 25
MOST_REPEATS = 6
FLAKY_PASSES = 8  # at least, before a cell counts as passing, once the fault is known to come and go
FAILURES_FOR_A_RATE = 4
MOST_RUNS_FOR_A_RATE = 40


def budget(question: Question) -> int:
    """The runs within which a repeatable, monotone fault is diagnosed."""
    return _usual_runs(question) + RUNS_FOR_A_REBUILD * question.possible_rebuilds


def _usual_runs(question: Question) -> int:
    needed = (
        halvings(question.good, question.bad)
        + RUNS_FOR_ENDS
        + RUNS_TO_CONFIRM
        + RUNS_BEYOND
        + RUNS_FOR_CAUSES
    )
    return max(needed, min(needed + RUNS_FOR_PREDICTIONS, USUAL_RUNS)) + question.extra_runs


def advance(question: Question, evidence: Observations) -> Conclusion:
    """Replays the search over the evidence. The diagnosis names the next experiment, if one is needed."""
    reader = EvidenceReader(evidence, _usual_runs(question), question.abilities)
    diagnosis = Conclusion(question, causes=untried(question))
    try:
        try:
            _search(reader, diagnosis)
        except Disagreement as found:
            diagnosis = Conclusion(question, causes=untried(question))
            _search_flaky(reader, diagnosis, found.trial)
    except Needed as needed:
        diagnosis.next = needed.experiment
    diagnosis.trials = reader.purposes
    if question.dynamic and question.is_of_size:
        diagnosis.notes.append("The target binds no capacity, so this speaks of positions only.")
    if reader.not_asked:
        diagnosis.notes.append(
            f"Not asked for, as the runner does not declare them: {', '.join(reader.not_asked)}."
        )
    return diagnosis


def _search(reader: EvidenceReader, diagnosis: Conclusion) -> None:
    """Fills in the diagnosis as it goes, so that an interrupted search claims only what it knows."""
    try:
        _bring_out(reader, diagnosis)
        question = diagnosis.question = check_good_end(reader, diagnosis.question)
    except NoEdge as why:
        _conclude_without_edge(reader, diagnosis, why)
        reader.check_agreement()
        return
    diagnosis.last_good, diagnosis.first_bad = question.good, question.bad

    for_causes = RUNS_FOR_CAUSES + runs_to_reduce(question)
    edge = find_edge(reader, question, keep_spare=RUNS_TO_CONFIRM + RUNS_BEYOND + for_causes)
    confirmed = _confirm(reader, question, edge, times=2)
    diagnosis.last_good, diagnosis.first_bad = edge.last_good, edge.first_bad
    for_causes += question.possible_rebuilds
    at_least = min(RUNS_BEYOND, reader.spare - for_causes - 1)
    simple = look_beyond(reader, question, edge, at_least=at_least, keep_spare=reader.spare)
    simple = simple and not _starts_unevenly(reader, question)
    findings = _explain(reader, diagnosis, edge) if simple and confirmed else {}
    if findings and not _may_be_cured(reader, findings):
        simple = look_beyond(reader, question, edge, keep_spare=RUNS_TO_GAIN_CONFIDENCE)
        if simple:
            _gain_confidence(reader, question, edge)
            simple = look_beyond(reader, question, edge, keep_spare=int(reader.spare > 1))
    monotone = True
    if not simple or _starts_unevenly(reader, question) or _has_strays(reader, question, edge):
        pattern = trace(reader, question)
        question, edge, monotone = pattern.question, pattern.edge, pattern.monotone
        diagnosis.question, diagnosis.bands, diagnosis.gradual = question, pattern.bands, pattern.gradual
        confirmed = _confirm(reader, question, edge, times=3)
        diagnosis.last_good, diagnosis.first_bad = edge.last_good, edge.first_bad
        if not monotone and question.values is None:
            everywhere = results_by_size(reader, replace(question, multiples=None))
            diagnosis.notes.append(describe_pattern(everywhere, edge.first_bad))
        reader.budget += for_causes - reader.spare
        findings = _explain(reader, diagnosis, edge) if confirmed else {}
    if findings:
        _repeat_what_claims_rest_on(reader, question, edge, findings)
        findings = settle(reader, findings, question.at(edge.last_good), question.at(edge.first_bad))
    else:
        diagnosis.notes.append("A repeat at the edge gave no evidence, so no cause was looked for.")
    if not edge.exact and not diagnosis.gradual:
        diagnosis.notes.append(_why_inexact(reader, question, edge))
    reader.check_agreement()
    diagnosis.monotone = monotone
    diagnosis.causes |= findings
    _conclude_repeatable(reader, diagnosis)
    _measure(reader, diagnosis, edge)


def _bring_out(reader: EvidenceReader, diagnosis: Conclusion) -> None:
    """Off the axes of size the cell stays whole: a build that passes only a lesser one is not fixed."""
    diagnosis.question = reproduce(reader, diagnosis.question)
    if diagnosis.question.is_of_size:
        diagnosis.question = simplify(reader, diagnosis.question)


def _explain(reader: EvidenceReader, diagnosis: Conclusion, edge: Edge) -> Findings:
    """Finds the conditions, and then the causes, whose last experiment may cure the fault for good."""
    question = diagnosis.question
    # At a gradual fault's first showing any change may hide it, so it is reduced where it is strong.
    diagnosis.conditions = conditions_of(
        reader, question, question.bad if diagnosis.gradual else edge.first_bad
    )
    if unknown := undecided_switches(reader, question):
        note = f"It ran with {' and '.join(unknown)} throughout, as a run without gave no evidence."
        diagnosis.notes += [note] * (note not in diagnosis.notes)
    if question.is_of_size and not reader.patience:
        return separate(reader, question, edge, diagnosis.conditions)
    return untried(question) | paired_cells(reader, question)


def _conclude_without_edge(reader: EvidenceReader, diagnosis: Conclusion, why: NoEdge) -> None:
    """Where no size passes, the answer is what else the fault needs, and what passes instead."""
    diagnosis.notes.append(str(why))
    if isinstance(why, NoSizePasses):
        question = diagnosis.question
        diagnosis.no_size_passes = True
        conditions = conditions_of(reader, question, question.bad)
        others = [replace(question.at(question.bad), target=each.target) for each in question.alternatives]
        others = [
            trial.but(options=each.settings.options)
            for trial, each in zip(others, question.alternatives, strict=True)
        ]
        passing = [each for each in others if reader.passes(each, "does another setting or target pass?")]
        diagnosis.conditions = conditions
        diagnosis.passes_with = list(
            dict.fromkeys([*(each.trials[1] for each in conditions.values()), *passing])
        )
        diagnosis.causes |= needed_settings(conditions)
        if not reader.patience:
            diagnosis.rate = 1.0


def _starts_unevenly(reader: EvidenceReader, question: Question) -> bool:
    position = position_of(reader, question)
    return position is not None and position.kind == "varies"


def _has_strays(reader: EvidenceReader, question: Question, edge: Edge) -> bool:
    """Whether a size that only the matrix or an earlier search ran is on the wrong side of the edge."""
    return any(
        reader.count(trial, "good" if (question.size_of(trial) or 0) >= edge.first_bad else "bad")
        for trial in on_axis(reader, question)
    )


def _may_be_cured(reader: EvidenceReader, findings: Findings) -> bool:
    """Once a stale compile cache is evicted, the warm cells that failed may pass."""
    evicted = any(trial.settings.compile_cache == "evicted" for trial in reader.purposes)
    return evicted and findings["compile-cache"].status != "excluded"


def _chance_good(reader: EvidenceReader, question: Question, edge: Edge) -> float:
    """Of the edge's own stretch: what lies past the end of a band says nothing of the rate."""
    seen = {} if reader.patience else results_by_size(reader, question)
    end = min((size - 1 for size, fails in seen.items() if size > edge.first_bad and not fails), default=None)
    within = replace(question, bad=min(question.bad, end or question.bad))
    # Had a larger size, a probe or an evicted cell passed, the search would have repeated it.
    same = {name: getattr(question.base, name) for name in ("strategy", "temperature", "turns")}
    others = [
        trial
        for trial in reader.results
        if not reader.patience and trial.but(**same) == trial and not trial.settings.ballast_mib
        if not within.good <= (question.size_of(trial) or -1) <= within.bad
    ]
    failures = sum(reader.tally(trial).failures for trial in others)
    # An edge at a size that alignment spares is the same as one just above it.
    below = next(filter(question.can_fail, range(edge.last_good, question.good, -1)), question.good)
    return posterior(reader, within, failures).chance_good(below)


def _gain_confidence(reader: EvidenceReader, question: Question, edge: Edge) -> None:
    """A fault that comes and goes misleads by passing, so the last good size is repeated."""
    passing = question.at(edge.last_good)
    for times in range(3, MOST_REPEATS + 1):
        if reader.spare <= 1 or _chance_good(reader, question, edge) >= 1 - allowed_doubt(question):
            return
        reader.fails(passing, "confirm the edge", times=times, retry=False)


def _measure(reader: EvidenceReader, diagnosis: Conclusion, edge: Edge) -> None:
    """Adds the figures that stand beside an edge."""
    question = diagnosis.question
    diagnosis.position = position_of(reader, question)
    diagnosis.tried = list(results_by_size(reader, replace(question, multiples=None)))
    if diagnosis.gradual:
        # A run that ends before the first failing one starts is the nearest whose pass means much.
        apart = edge.first_bad - (question.base.tokens if question.axis == "fill" else 1)
        clear = [size for size in diagnosis.tried if question.good < size <= min(apart, edge.last_good)]
        diagnosis.last_good = max(clear, default=question.good)
    else:
        chance = math.floor(100 * _chance_good(reader, question, edge)) / 100
        diagnosis.confidence = min(question.confidence, chance)


def _repeat_what_claims_rest_on(
    reader: EvidenceReader, question: Question, edge: Edge, findings: Findings
) -> None:
    claimed = [trial for each in findings.values() if each.status == "supported" for trial in each.trials]
    trials = list(dict.fromkeys([*claimed, question.at(edge.last_good), question.at(edge.first_bad)]))
    # A flaky fault misleads by passing, so the passes come first.
    passes, failures = ([each for each in trials if reader.results[each] is kind] for kind in (False, True))
    reader.repeat_with_spare_runs(
        passes if _may_be_cured(reader, findings) else passes + failures, up_to=MOST_REPEATS
    )


def _confirm(reader: EvidenceReader, question: Question, edge: Edge, *, times: int) -> bool:
    passes = reader.passes(question.at(edge.last_good), "confirm the edge", times=times)
    return bool(reader.fails(question.at(edge.first_bad), "confirm the edge", times=times)) and passes


def _why_inexact(reader: EvidenceReader, question: Question, edge: Edge) -> str:
    between = [
        each
        for each in reader.purposes
        if edge.last_good < (question.size_of(each) or 0) < edge.first_bad and each not in reader.results
    ]
    because = f": {reader.remark(between[-1])}" if between else ""
    low, high = question.value(edge.last_good), question.value(edge.first_bad)
    return f"The edge lies between {low} and {high}, and could not be narrowed{because}."


def _conclude_repeatable(reader: EvidenceReader, diagnosis: Conclusion) -> None:
    """No number of runs excludes `nondeterminism`, so the answer says how much of it they could miss."""
    repeated = tuple(each for each in reader.results if sum(reader.tally(each)) > 1)
    failures = sum(reader.count(trial, "bad") for trial in reader.results)
    # The first failure is why the search began, and so is no evidence of the rate.
    missed = math.ceil(100 * share_missed(failures - 1, diagnosis.question.confidence)) / 100
    diagnosis.rate, diagnosis.could_miss = 1.0, missed
    why = (
        f"No cell both passed and failed, in {len(repeated)} that were repeated. Its {failures} failures "
        f"could still miss a fault that spares up to {missed:.0%} of runs."
    )
    finding = CauseFinding("open", why, repeated)
    if uneven := [each for each in repeated if reader.results[each] and reader.attempts(each)[-1].flaky]:
        differs = f"{uneven[0]} failed every time, but not in the same way, so the table calls it flaky."
        finding = CauseFinding("supported", f"{differs} {why}", tuple(uneven))
    diagnosis.causes["nondeterminism"] = finding


def _search_flaky(reader: EvidenceReader, diagnosis: Conclusion, trial: Trial) -> None:
    """The same steps for a fault that comes and goes. Only settings are tried as its cause."""
    asked = diagnosis.question
    reader.adopt([trial], "it comes and goes")
    passes, failures = reader.tally(trial)
    flaky = CauseFinding("supported", f"{trial} failed {failures} of {failures + passes} times.", (trial,))
    reader.patience = FLAKY_PASSES
    try:
        question = diagnosis.question = reproduce(reader, asked)
        seen = _measure_rate(reader, question.at(question.bad), question.extra_runs)
        if seen.failures > 1:
            reader.patience = max(FLAKY_PASSES, passes_to_clear(seen, allowed_doubt(question)))
            _follow_flaky(reader, diagnosis)
        else:
            _conclude_rare(reader, diagnosis, seen)
    except NoEdge as why:
        _conclude_without_edge(reader, diagnosis, why)
    question = diagnosis.question
    bad_end = asked.at(asked.bad)
    usual = {name: getattr(bad_end.settings, name) for name in SWITCHES if name != asked.axis}
    reader.adopt([each for each in reader.evidence if each.but(**usual) == bad_end], "bring the fault out")
    if diagnosis.rate is None and (own := tallies(reader, question)):
        diagnosis.rate = round(sum(each.failures for each in own.values()) / sum(map(sum, own.values())), 2)

    if diagnosis.causes["sampler"].status == "supported":
        flaky = CauseFinding("open", f"{flaky.why} But sampled replies differ by design.", flaky.trials)
    # An allocation near the limit can come and go, so the one trial is both sides of the edge.
    diagnosis.causes = settle(reader, diagnosis.causes | {"nondeterminism": flaky}, trial, trial)
    if reader.only_died(trial):
        died = ", ".join([attempt.run_id for attempt in reader.attempts(trial) if attempt.died][:3])
        diagnosis.notes.append(
            f"A crash or a hang is evidence. If something else spoilt a run ({died}), "
            "set it aside with `kvcliff dismiss RUN_ID --why TEXT`."
        )


def _measure_rate(reader: EvidenceReader, failing: Trial, extra_runs: int) -> Tally:
    """The failing cell's runs, up to the failure that gives a rough rate."""
    passes = failures = 0
    for attempt in reader.attempts(failing):
        passes, failures = passes + (attempt.outcome == "good"), failures + (attempt.outcome == "bad")
        if failures == FAILURES_FOR_A_RATE or passes + failures >= MOST_RUNS_FOR_A_RATE + extra_runs:
            return Tally(passes, failures)
    if reader.is_obstructed(failing):
        return Tally(passes, failures)
    raise reader.again(failing, "how often does it fail?")


def _follow_flaky(reader: EvidenceReader, diagnosis: Conclusion) -> None:
    question = diagnosis.question
    if question.is_of_size:
        question = diagnosis.question = simplify(reader, question)
    diagnosis.first_bad = question.bad
    while (edge := locate(reader, question)) is None:
        diagnosis.first_bad = None
        question = diagnosis.question = check_good_end(reader, question)
    diagnosis.last_good, diagnosis.first_bad = edge.last_good, edge.first_bad
    diagnosis.gradual = rate_rises(tallies(reader, question))
    diagnosis.rate = round(posterior(reader, question).rate, 2)
    # The search has measured the rate far better than its first few failures did.
    past = [each for size, each in tallies(reader, question).items() if size >= edge.first_bad]
    seen = Tally(*map(sum, zip(*past, strict=True)))
    needed = 0 if diagnosis.gradual else passes_to_clear(seen, allowed_doubt(question))
    reader.patience = max(reader.patience, needed)
    diagnosis.causes |= _explain(reader, diagnosis, edge)
    _measure(reader, diagnosis, edge)


def _conclude_rare(reader: EvidenceReader, diagnosis: Conclusion, seen: Tally) -> None:
    """A fault that does not come back gives a search nothing to go on, so only its failures speak."""
    question = diagnosis.question
    reader.adopt(on_axis(reader, question), "an earlier run")
    diagnosis.first_bad = min(size for size, fails in results_by_size(reader, question).items() if fails)
    diagnosis.causes |= excluded_by_failure(question, question.at(question.bad))
    diagnosis.rate = round(seen.failures / sum(seen), 2)
    diagnosis.notes.append(
        f"{question.at(question.bad)} failed once in {sum(seen)} runs, which is too seldom to search for an "
        "edge. --extra-runs waits longer for it."
    )


def forecast(question: Question, evidence: Observations) -> list[Experiment]:
    """The experiments that are likely still to come.

    It supposes that a trial goes on failing as often as it has, or else from the smallest size known to.
    """
    supposed = {trial: list(attempts) for trial, attempts in evidence.items()}
    experiments = []
    while (diagnosis := advance(question, supposed)).next:
        experiments.append(diagnosis.next)
        trial, asked = diagnosis.next.trial, diagnosis.question
        failing = [each for each, attempts in supposed.items() if any(a.outcome == "bad" for a in attempts)]
        edge = min(
            (size for each in failing if (size := asked.size_of(each) or 0) > asked.good), default=asked.bad
        )
        attempts = supposed.setdefault(trial, [])
        known = [each for each in evidence.get(trial, ()) if each.outcome in ("good", "bad")]
        place = getattr(trial.settings, asked.axis) if asked.is_of_size else asked.size_of(trial)
        guess = Observation("bad" if place is None or place >= edge else "good")
        attempts.append(known[len(attempts) % len(known)] if known else guess)
    return experiments
