"""Causes that a paired cell separates: only growing, only sampled, only warm."""

from kvcliff.investigate.findings import Cause, Finding, Findings
from kvcliff.investigate.notebook import Notebook
from kvcliff.investigate.question import Question
from kvcliff.investigate.trials import Trial

CONDITIONS: tuple[Cause, ...] = ("growth-copy", "sampler", "compile-cache")


def paired_cells(book: Notebook, question: Question) -> Findings:
    """The last trial of a `supported` finding is the paired cell, which passes."""
    failing = question.at(question.bad)
    findings = excluded_by_failure(question, failing)
    # Evicting may cure a stale cache for good, so all warm runs of the search come before this.
    for cause, paired in _pairs(failing).items():
        if cause in findings:
            continue
        purpose = f"the paired cell for {cause}"
        fails = book.fails(paired, purpose)
        if fails is False:
            fails = book.fails(paired, purpose, times=2)
        if fails is None:
            findings[cause] = Finding("open", f"The paired cell {book.remark(paired)}.", (paired,))
        elif fails:
            findings[cause] = excluded_by_failure(question, paired)[cause]
        else:
            findings[cause] = Finding(
                "supported", f"{failing} fails, and {paired} passes.", (failing, paired)
            )
    if failing.settings.compile_cache == "evicted":
        why = f"It showed only with the compile cache evicted ({failing}), so compiling plays a part."
        findings["compile-cache"] = Finding("open", why, (failing,))
    return findings


def excluded_by_failure(question: Question, failing: Trial) -> Findings:
    """One failure without a condition shows that the fault does not need it."""
    settings = failing.settings
    lacking: dict[Cause, str] = {}
    if settings.strategy == "fixed":
        lacking["growth-copy"] = "a fixed cache, which is never copied"
    if not settings.temperature:
        lacking["sampler"] = "greedy decoding"
    if not question.has_compile_cache:
        lacking["compile-cache"] = "a target that declares no compile cache"
    elif settings.compile_cache == "evicted":
        lacking["compile-cache"] = "the compile cache evicted"
    return {cause: Finding("excluded", f"It fails with {how}.", (failing,)) for cause, how in lacking.items()}


def _pairs(failing: Trial) -> dict[Cause, Trial]:
    return {
        "growth-copy": failing.but(strategy="fixed"),
        "sampler": failing.but(temperature=0.0),
        "compile-cache": failing.but(compile_cache="evicted"),
    }
