"""Runs the experiments that separate the causes of a confirmed edge."""

from kvcliff.investigate.conditions import CONDITIONS, paired_cells
from kvcliff.investigate.findings import Cause, Edge, Finding, Findings
from kvcliff.investigate.memory import press
from kvcliff.investigate.notebook import Notebook
from kvcliff.investigate.probing import compare_probes
from kvcliff.investigate.question import Question
from kvcliff.investigate.sizes import roundest

SIZE_CAUSES: tuple[Cause, ...] = ("sequence-dimension", "state-size", "filled-length")


def separate(book: Notebook, question: Question, edge: Edge) -> Findings:
    findings = paired_cells(book, question)
    needed = [cause for cause in CONDITIONS if findings[cause].status == "supported"]
    if needed:
        return findings | _conditional(book, question, needed[0], findings[needed[0]])
    findings |= _unconditional(book, question, edge)
    for condition in CONDITIONS:
        if findings[condition].status == "open":
            for cause in SIZE_CAUSES:
                findings |= _withheld(findings, cause, unless=condition)
    return findings


def _conditional(book: Notebook, question: Question, condition: Cause, finding: Finding) -> Findings:
    """The paired cell passes. That may only be because it needs less memory, as without the copy."""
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
        if fails:
            why += f" They fail in a cache of {other} too."
            trials.append(elsewhere)
    return {
        cause: Finding("supported" if cause == "filled-length" else "excluded", why, tuple(trials))
        for cause in SIZE_CAUSES
    }


def _withheld(findings: Findings, cause: Cause, *, unless: Cause) -> Findings:
    """Takes back the support for `cause`, because an open rival would give the same results."""
    finding = findings[cause]
    if finding.status != "supported":
        return {}
    return {cause: Finding("open", f"{finding.why} But {unless}, still open, could do that.", finding.trials)}
