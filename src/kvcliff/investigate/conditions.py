"""Causes that a paired cell separates: only growing, only sampled, only warm."""

from kvcliff.investigate.findings import Cause, Finding, Findings
from kvcliff.investigate.notebook import Notebook
from kvcliff.investigate.question import Question
from kvcliff.investigate.rivals import RIVAL, names_of
from kvcliff.investigate.trials import Trial

# Evicting may cure a stale cache for good, so it comes after every warm run of the search.
CONDITIONS: tuple[Cause, ...] = tuple(sorted(names_of("setting"), key=lambda name: name == "compile-cache"))


def paired_cells(book: Notebook, question: Question) -> Findings:
    """The last trial of a `supported` finding is the paired cell, which passes."""
    failing = question.at(question.bad)
    findings = excluded_by_failure(question, failing)
    if question.dynamic:
        why = "The cache is dynamic: it always grows, so there is no fixed one to compare it with."
        findings["growth-copy"] = Finding("open", why)
    for cause in CONDITIONS:
        if cause not in findings:
            findings[cause] = paired_finding(book, cause, failing, failing.but(**RIVAL[cause].settings))
    if failing.settings.compile_cache == "evicted":
        why = f"It showed only with the compile cache evicted ({failing}), so compiling plays a part."
        findings["compile-cache"] = Finding("open", why, (failing,))
    return findings


def paired_finding(book: Notebook, cause: Cause, failing: Trial, paired: Trial) -> Finding:
    """Whether the fault needs `cause`, which `paired` alone lacks."""
    purpose = f"the paired cell for {cause}"
    fails = book.fails(paired, purpose)
    if fails is False:
        fails = book.fails(paired, purpose, times=2)
    if fails is None:
        return Finding("open", f"The paired cell {book.remark(paired)}.", (paired,))
    if not fails:
        return Finding("supported", f"{failing} fails, and {paired} passes.", (failing, paired))
    if book.may_be_another_fault(paired, failing):
        why = f"The paired cell ({paired}) crashed or hung, which may be another fault."
        return Finding("open", why, (paired,))
    return Finding("excluded", f"It fails with {RIVAL[cause].without}.", (paired,))


def excluded_by_failure(question: Question, failing: Trial) -> Findings:
    """One failure without a condition shows that the fault does not need it."""
    lacking = {
        cause: RIVAL[cause].without for cause in CONDITIONS if failing.but(**RIVAL[cause].settings) == failing
    }
    if not question.has_compile_cache:
        lacking["compile-cache"] = "a target that declares no compile cache"
    if question.dynamic:
        lacking.pop("growth-copy", None)
    return {cause: Finding("excluded", f"It fails with {how}.", (failing,)) for cause, how in lacking.items()}
