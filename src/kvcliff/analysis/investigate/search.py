"""The search: a pure function from the evidence so far to the diagnosis and the next experiment."""

from kvcliff.analysis.investigate.edge import (
    NoEdge,
    check_good_end,
    describe_pattern,
    find_edge,
    look_beyond,
    lowest_edge,
    reproduce,
    results_by_size,
)
from kvcliff.analysis.investigate.evidence import (
    Disagreement,
    EvidenceReader,
    Experiment,
    Needed,
    Observation,
    Observations,
    Trial,
)
from kvcliff.analysis.investigate.experiments import excluded_by_failure, separate, settle
from kvcliff.analysis.investigate.findings import CauseFinding, Conclusion, Edge, Findings, untried
from kvcliff.analysis.investigate.question import Question
from kvcliff.analysis.investigate.sizes import halvings

# Runs beside those of a plain bisection. With its 10 for a range of 1,024, they make 25.
RUNS_FOR_ENDS = 2
RUNS_FOR_PREDICTIONS = 3
RUNS_TO_CONFIRM = 2
RUNS_BEYOND = 2
RUNS_FOR_CAUSES = 6
RUNS_FOR_A_REBUILD = 2  # at most; optional runs make room for the first
MOST_REPEATS = 6
FLAKY_PASSES = 8  # before a size counts as good, once the fault is known to come and go


def budget(question: Question) -> int:
    """The runs within which a repeatable, monotone fault is diagnosed."""
    return _usual_runs(question) + RUNS_FOR_A_REBUILD * question.possible_rebuilds


def _usual_runs(question: Question) -> int:
    fixed = RUNS_FOR_ENDS + RUNS_FOR_PREDICTIONS + RUNS_TO_CONFIRM + RUNS_BEYOND + RUNS_FOR_CAUSES
    return halvings(question.good, question.bad) + fixed + question.extra_runs


def advance(question: Question, evidence: Observations) -> Conclusion:
    """Replays the search over the evidence. The diagnosis names the next experiment, if one is needed."""
    reader = EvidenceReader(evidence, _usual_runs(question), question.abilities)
    diagnosis = Conclusion(question, causes=untried(question))
    try:
        try:
            _search(reader, diagnosis)
        except Disagreement as found:
            _conclude_flaky(reader, diagnosis, found.trial)
    except Needed as needed:
        diagnosis.next = needed.experiment
    diagnosis.trials = reader.purposes
    if question.dynamic:
        diagnosis.notes.append("The target binds no capacity, so this speaks of positions only.")
    if reader.not_asked:
        diagnosis.notes.append(
            f"Not asked for, as the runner does not declare them: {', '.join(reader.not_asked)}."
        )
    return diagnosis


def _search(reader: EvidenceReader, diagnosis: Conclusion) -> None:
    """Fills in the diagnosis as it goes, so that an interrupted search claims only what it knows."""
    try:
        question = diagnosis.question = reproduce(reader, diagnosis.question)
        check_good_end(reader, question)
    except NoEdge as why:
        reader.check_agreement()
        diagnosis.notes.append(str(why))
        return
    diagnosis.last_good, diagnosis.first_bad = question.good, question.bad

    edge = find_edge(reader, question, keep_spare=RUNS_TO_CONFIRM + RUNS_BEYOND + RUNS_FOR_CAUSES)
    confirmed = _confirm(reader, question, edge, times=2)
    diagnosis.last_good, diagnosis.first_bad = edge.last_good, edge.first_bad
    for_causes = RUNS_FOR_CAUSES + question.possible_rebuilds
    monotone = look_beyond(reader, question, edge, at_least=RUNS_BEYOND, keep_spare=for_causes + 1)
    findings = separate(reader, question, edge) if monotone and confirmed else {}
    if findings and not _may_be_cured(findings):
        monotone = look_beyond(reader, question, edge, keep_spare=int(reader.spare > 1))
    if not monotone:
        edge = lowest_edge(reader, question)
        confirmed = _confirm(reader, question, edge, times=3)
        diagnosis.last_good, diagnosis.first_bad = edge.last_good, edge.first_bad
        diagnosis.notes.append(describe_pattern(results_by_size(reader, question), edge.first_bad))
        reader.budget += for_causes - reader.spare
        findings = separate(reader, question, edge) if confirmed else {}
    if findings:
        _repeat_what_claims_rest_on(reader, question, edge, findings)
        findings = settle(reader, findings, question.at(edge.last_good), question.at(edge.first_bad)) | {
            "nondeterminism": _repeatable(reader)
        }
    else:
        diagnosis.notes.append("A repeat at the edge gave no evidence, so no cause was looked for.")
    if monotone and not _fits_other_runs(reader, question, edge):
        monotone = False
        diagnosis.notes.append(describe_pattern(results_by_size(reader, question), edge.first_bad))
    if not edge.exact:
        diagnosis.notes.append(_why_inexact(reader, question, edge))
    reader.check_agreement()
    diagnosis.monotone = monotone
    diagnosis.causes |= findings


def _fits_other_runs(reader: EvidenceReader, question: Question, edge: Edge) -> bool:
    """Whether the sizes that only the matrix or an earlier search ran are on their side of the edge."""
    strays = [
        trial
        for trial in reader.evidence
        if (size := question.size_of(trial)) is not None
        and reader.count(trial, "good" if size >= edge.first_bad else "bad")
    ]
    for trial in strays:
        reader.fails(trial, "an earlier run breaks the pattern", retry=False)
    return not strays


def _may_be_cured(findings: Findings) -> bool:
    """Once a stale compile cache is evicted, the warm cells that failed may pass."""
    return findings["compile-cache"].status != "excluded"


def _repeat_what_claims_rest_on(
    reader: EvidenceReader, question: Question, edge: Edge, findings: Findings
) -> None:
    claimed = [trial for each in findings.values() if each.status == "supported" for trial in each.trials]
    trials = list(dict.fromkeys([*claimed, question.at(edge.last_good), question.at(edge.first_bad)]))
    # A flaky fault misleads by passing, so the passes come first.
    passes, failures = ([each for each in trials if reader.results[each] is kind] for kind in (False, True))
    reader.repeat_with_spare_runs(
        passes if _may_be_cured(findings) else passes + failures, up_to=MOST_REPEATS
    )


def _confirm(reader: EvidenceReader, question: Question, edge: Edge, *, times: int) -> bool:
    passes = reader.passes(question.at(edge.last_good), "confirm the edge", times=times)
    return bool(reader.fails(question.at(edge.first_bad), "confirm the edge", times=times)) and passes


def _why_inexact(reader: EvidenceReader, question: Question, edge: Edge) -> str:
    between = [
        each for each in reader.purposes if edge.last_good < (question.size_of(each) or 0) < edge.first_bad
    ]
    because = f": {reader.remark(between[-1])}" if between else ""
    return f"The edge lies between {edge.last_good} and {edge.first_bad}, and could not be narrowed{because}."


def _repeatable(reader: EvidenceReader) -> CauseFinding:
    repeated = tuple(
        each for each in reader.results if reader.count(each, "good") + reader.count(each, "bad") > 1
    )
    failures = sum(reader.count(trial, "bad") for trial in reader.results)
    why = (
        f"All {len(repeated)} repeated cells agree with themselves, and {failures} runs failed in all. "
        "So few runs can miss a fault that only now and then spares one."
    )
    return CauseFinding("excluded", why, repeated)


def _conclude_flaky(reader: EvidenceReader, diagnosis: Conclusion, trial: Trial) -> None:
    """A pass no longer shows that a size is good, so only claims that rest on failures remain."""
    question = diagnosis.question
    failed, passed = reader.count(trial, "bad"), reader.count(trial, "good")
    why = f"{trial} failed {failed} of {failed + passed} times."
    diagnosis.causes = untried(question) | {"nondeterminism": CauseFinding("supported", why, (trial,))}
    diagnosis.last_good = diagnosis.first_bad = diagnosis.monotone = None
    diagnosis.notes = ["Repeats disagree, so a size that passed may still be bad and the edge is not exact."]
    if reader.only_died(trial):
        died = ", ".join(attempt.run_id for attempt in reader.attempts(trial) if attempt.died)
        diagnosis.notes.append(
            f"A crash or a hang is evidence. If something else spoilt a run ({died}), "
            "set it aside with `kvcliff dismiss RUN_ID --why TEXT`."
        )

    failures = [each for each in reader.purposes if reader.count(each, "bad")]
    for failure in failures:
        if failure.is_plain and failure.settings.ballast_mib == question.base.ballast_mib:
            diagnosis.causes |= excluded_by_failure(question, failure)
    sizes = [size for size in map(question.size_of, failures) if size is not None]
    diagnosis.first_bad = min(sizes, default=None)
    try:
        good_end = question.at(question.good)
        if question.good < min(sizes, default=0) and reader.passes(
            good_end, "check the good end", times=FLAKY_PASSES
        ):
            diagnosis.last_good = question.good
    except Disagreement:
        diagnosis.first_bad = question.good
    # An allocation near the limit can come and go, so the one trial is both sides of the edge.
    diagnosis.causes = settle(reader, diagnosis.causes, trial, trial)


def forecast(question: Question, evidence: Observations) -> list[Experiment]:
    """The experiments that are likely still to come.

    It supposes that a trial repeats its last outcome, or else fails from the smallest size known to.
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
        decided = [each for each in attempts if each.outcome in ("good", "bad")]
        guess = Observation("bad" if getattr(trial.settings, asked.axis) >= edge else "good")
        attempts.append(decided[-1] if decided else guess)
    return experiments
