"""Checks both ends, under the plainest conditions that show the fault."""

from collections.abc import Iterator
from dataclasses import replace

from kvcliff.investigate.notebook import Notebook
from kvcliff.investigate.question import Question


class NoEdge(Exception):
    """The ends are not good and bad. The message says what to do."""


def reproduce(book: Notebook, asked: Question) -> Question:
    """The question under the first conditions that make its bad end fail."""
    end = asked.at(asked.bad)
    if book.fails(end, "check the bad end") is None and book.count(end, "unclear"):
        book.fails(asked.at(asked.good), "check the good end")  # the judge can compare the two
    for question in _variations(asked):
        if book.fails(question.at(question.bad), "bring the fault out another way"):
            return question
    if book.passes(end, "check the bad end", times=3):
        raise NoEdge(
            f"The bad end is not bad: {end} passes, and no other condition tried makes it fail. "
            "Give a --bad size at which the fault shows."
        )
    raise NoEdge(
        f"The bad end was not shown to be bad: {book.remark(end)}. "
        "Give another --bad size, or --count-as-bad suspect if a suspect output is the fault."
    )


def check_good_end(book: Notebook, question: Question) -> None:
    end = question.at(question.good)
    fails = book.fails(end, "check the good end")
    if fails is None:
        raise NoEdge(f"The good end was not shown to be good: {book.remark(end)}. Give another --good size.")
    if fails:
        book.fails(end, "check the good end", times=3)  # it may be flaky
        other = ", or try --axis capacity" if question.axis == "fill" else ""
        raise NoEdge(f"The good end is not good: {end} fails. Give a smaller --good size{other}.")


def _variations(asked: Question) -> Iterator[Question]:
    yield asked
    growing = asked.but(strategy="growing")
    yield growing
    if asked.abilities.lacking(growing.base):  # the conditions below are then tried without it
        growing = asked
    yield asked.but(temperature=asked.temperature)
    longest = asked.bad - asked.base.tokens
    if asked.axis == "capacity" and asked.may_change_axis and asked.good < longest:
        yield replace(asked.but(capacity=asked.bad), axis="fill", bad=longest)
    yield growing.but(temperature=asked.temperature)
    if asked.base.tokens > 1:
        yield growing.but(turns=2)
    if asked.has_compile_cache:
        yield asked.but(compile_cache="evicted")
