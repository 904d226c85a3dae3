"""Runs the experiments that separate the causes of a confirmed edge."""

from kvcliff.investigate.conditions import CONDITIONS, paired_cells
from kvcliff.investigate.findings import Cause, Edge, Finding, Findings
from kvcliff.investigate.gpu import weigh_readings
from kvcliff.investigate.memory import press
from kvcliff.investigate.notebook import Notebook
from kvcliff.investigate.probing import compare_probes
from kvcliff.investigate.question import Question
from kvcliff.investigate.rebuilding import compare_bundles
from kvcliff.investigate.rivals import names_of
from kvcliff.investigate.sizes import roundest

SIZE_CAUSES: tuple[Cause, ...] = names_of("size")


def separate(book: Notebook, question: Question, edge: Edge) -> Findings:
    findings = paired_cells(book, question)
    needed = [cause for cause in CONDITIONS if findings[cause].status == "supported"]
    if needed:
        findings |= _conditional(book, question, needed[0], findings[needed[0]])
    else:
        findings |= _unconditional(book, question, edge)
        for condition in CONDITIONS:
            # Where the cache can only grow, its copies are part of what a longer prompt means.
            if findings[condition].status == "open" and not (question.dynamic and condition == "growth-copy"):
                for cause in SIZE_CAUSES:
                    findings |= _withheld(findings, cause, unless=condition)
    return findings | compare_bundles(book, question)


def settle(book: Notebook, findings: Findings) -> Findings:
    """Weighs the GPU's readings once every run is made, and takes back what a rival explains as well."""
    by_ballast = findings["memory-pressure"]
    findings = findings | {"memory-pressure": weigh_readings(book, by_ballast)}
    if findings["memory-pressure"].status not in ("excluded", by_ballast.status):
        for cause in (*SIZE_CAUSES, *CONDITIONS):
            findings |= _withheld(findings, cause, unless="memory-pressure")
    # A rebuilt bundle may need less memory, and it has no stale entry in the compile cache.
    for rival in ("memory-pressure", "compile-cache"):
        for cause in names_of("bundle"):
            if cause in findings and findings[rival].status != "excluded":
                findings |= _withheld(findings, cause, unless=rival)
    return findings


def _conditional(book: Notebook, question: Question, condition: Cause, finding: Finding) -> Findings:
    """The changed setting cures the fault. It may only save memory, so it is retried with ballast."""
    paired = finding.trials[-1]
    copied = paired.settings.capacity // 2 if condition == "growth-copy" else 0
    memory = press(book, question, paired, positions=copied)
    alone = (
        f"The same capacity, state and prompt pass in the paired cell ({paired}), so size alone is not it."
    )
    findings: Findings = dict.fromkeys(SIZE_CAUSES, Finding("excluded", alone, finding.trials))
    findings |= {"memory-pressure": memory, condition: finding}
    if memory.status == "supported":
        why = f"{paired} fails as well, given ballast."
        findings[condition] = Finding("excluded", why, memory.trials)
    elif memory.status == "open" and (copied or book.results.get(memory.trials[-1])):
        findings |= _withheld(findings, condition, unless="memory-pressure")
    return findings


def _unconditional(book: Notebook, question: Question, edge: Edge) -> Findings:
    sides = (question.at(edge.last_good), question.at(edge.first_bad))
    memory = press(book, question, sides[0], positions=edge.first_bad - edge.last_good)
    findings: Findings = {"memory-pressure": memory}
    if memory.status == "supported":
        why = "The same capacity, state and prompt pass or fail with the memory that is free."
        return findings | dict.fromkeys(SIZE_CAUSES, Finding("excluded", why, memory.trials))

    if question.axis == "capacity":
        why = f"The same prompt passes at {edge.last_good} and fails at {edge.first_bad}."
        findings |= {"filled-length": Finding("excluded", why, sides), **compare_probes(book, question, edge)}
    else:
        findings |= _follows_fill(book, question, edge)
    if memory.status == "open":  # memory in use grows with the state, and with the filled part of it
        findings |= _withheld(findings, "state-size", unless="memory-pressure")
        findings |= _withheld(findings, "filled-length", unless="memory-pressure")
    return findings


def _follows_fill(book: Notebook, question: Question, edge: Edge) -> Findings:
    passing, failing = question.at(edge.last_good), question.at(edge.first_bad)
    if question.dynamic:
        why = f"{edge.last_good} prompt tokens pass and {edge.first_bad} fail."
        tied = "A dynamic cache is as long as what it holds, so no run can vary its size alone."
        return dict.fromkeys(SIZE_CAUSES, Finding("open", tied)) | {
            "filled-length": Finding("supported", why, (passing, failing))
        }
    capacity = failing.settings.capacity
    why = f"In the same cache of {capacity}, {edge.last_good} prompt tokens pass and {edge.first_bad} fail."
    trials = [passing, failing]
    needs = edge.first_bad + failing.settings.tokens
    other = roundest(needs, capacity - 1) if needs < capacity else 2 * capacity
    if other <= (question.context or other):
        elsewhere = failing.but(capacity=other)
        fails = book.fails(elsewhere, "does the same prompt fail at another capacity?")
        if fails is False:
            book.fails(elsewhere, "confirm the cause", times=3)
            why += f" But {edge.first_bad} pass in a cache of {other}, so the capacity matters too."
            return dict.fromkeys(SIZE_CAUSES, Finding("open", why, (*trials, elsewhere)))
        if fails and not book.may_be_another_fault(elsewhere, failing):
            why += f" They fail in a cache of {other} too."
            trials.append(elsewhere)
    return {
        cause: Finding("supported" if cause == "filled-length" else "excluded", why, tuple(trials))
        for cause in SIZE_CAUSES
    }


def _withheld(findings: Findings, cause: Cause, *, unless: Cause) -> Findings:
    """Takes back the support for `cause`, because a rival would give the same results."""
    finding = findings[cause]
    if finding.status != "supported":
        return {}
    why = f"{finding.why} But {unless} is not excluded, and could do that."
    return {cause: Finding("open", why, finding.trials)}
