"""Causes that another build of the bundle separates, such as one compiled ahead of time."""

from dataclasses import replace

from kvcliff.investigate.conditions import paired_finding
from kvcliff.investigate.findings import Finding, Findings
from kvcliff.investigate.notebook import Notebook
from kvcliff.investigate.question import Question, Rebuild
from kvcliff.investigate.rivals import RIVAL


def compare_bundles(book: Notebook, question: Question) -> Findings:
    return {each.cause: _compare(book, question, each) for each in question.rebuilds}


def _compare(book: Notebook, question: Question, rebuild: Rebuild) -> Finding:
    """On the model itself where it can be rebuilt, and else on a probe that has shown its edge."""
    rival, own = RIVAL[rebuild.cause], question.at(question.bad)
    if rebuild.absent:
        return Finding("excluded", f"It fails with {rival.without}.", (own,))
    failing = [own] if rebuild.of_model else []
    if rebuild.of_probe:
        failing += book.reproducers[:1]
    finding = Finding("open", "Not tried.")
    for trial in failing:
        if trial.but(**rival.settings) != trial:  # the pair would differ in two things
            finding = Finding("open", f"Not tried: {rival.without} cannot run as {trial}.")
            continue
        finding = paired_finding(book, rival.name, trial, replace(trial, rebuilt=rival.name))
        if finding.status != "open":
            scope = " That is a probe with the same fault, not the model itself." if trial.probe else ""
            return replace(finding, why=finding.why + scope)
    return replace(finding, why=f"{finding.why} {rebuild.advice}")
