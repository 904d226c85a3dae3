"""Turns the command's options into a question, and refuses one that cannot be answered."""

from dataclasses import dataclass

from kvcliff.analysis.investigate.models import state_shape, variants_of
from kvcliff.analysis.investigate.question import (
    Question,
    SearchAxis,
    Subject,
    choose_ends,
    choose_options,
    choose_subject,
)
from kvcliff.analysis.investigate.sizes import power_of_two_from
from kvcliff.core.errors import KvcliffError
from kvcliff.core.options import Options
from kvcliff.core.records import Abilities, Cell, Settings
from kvcliff.core.rows import Table
from kvcliff.core.settings import DEFAULTS
from kvcliff.pipeline.lab import Lab
from kvcliff.pipeline.planner import unavailable
from kvcliff.pipeline.probing import TargetState


def ready_target(lab: Lab, name: str) -> TargetState:
    """The target's state if it is ready. Otherwise raises, with the exit status for the reason."""
    state = lab.target(name)
    if state.status != "ready":
        raise state.error(unavailable(name, state))
    return state


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """What the user asked of `investigate`. None means that it is to be worked out."""

    model: str | None
    target: str | None
    prompt: str | None
    axis: SearchAxis | None
    good: int | None
    bad: int | None
    capacity: int | None
    tokens: int | None
    state: str | None
    extra_runs: int
    runtime_options: Options | None = None


def ask(lab: Lab, table: Table, options: Arguments) -> tuple[Subject, Question]:
    """What to investigate and how, from the options, the config and the runs so far."""
    subject = choose_subject(lab.config, table.rows, options.model, options.target, options.prompt)
    target, model = ready_target(lab, subject.target), lab.model(subject.model)
    rows = [
        row
        for row in table.rows
        if (row.bundle_id, row.target, row.prompt) == (model.facts.bundle_id, subject.target, subject.prompt)
    ]
    chosen = choose_options(rows) if options.runtime_options is None else options.runtime_options
    rows = [row for row in rows if row.option_set == chosen]
    abilities = target.abilities or Abilities()
    if abilities.dynamic and options.axis == "capacity":
        raise KvcliffError(
            f"Target {subject.target} has a dynamic cache, so it has no capacity to vary. Use --axis fill."
        )
    ends = choose_ends(rows, "fill" if abilities.dynamic else options.axis, options.good, options.bad)
    if ends.good >= ends.bad:
        raise KvcliffError(f"--good ({ends.good}) must be smaller than --bad ({ends.bad}).")
    like = ends.like or _first_in_matrix(lab, subject) or Settings(capacity=ends.bad)
    tokens, context = options.tokens or like.tokens, model.facts.context
    # The search adds these back where the fault needs them. All else stays as in the cell that failed.
    plain = {name: DEFAULTS[name] for name in ("compile_cache", "temperature", "fill", "turns")}
    strategy = "fixed" if "fixed" in abilities.strategies else "growing"
    base = like.model_copy(
        update={**plain, "capacity": ends.bad, "tokens": tokens, "strategy": strategy, "options": chosen}
    )
    if ends.axis == "fill":
        roomy = power_of_two_from(ends.bad + tokens)
        usual = (
            like.capacity
            if ends.like and like.capacity >= ends.bad + tokens
            else min(roomy, context or roomy)
        )
        base = base.model_copy(update={"capacity": options.capacity or usual})
    elif options.capacity:
        raise KvcliffError("--capacity is the cache's size for --axis fill. Here, --good and --bad give it.")
    elif ends.like and like.fill + tokens <= ends.good:
        base = base.model_copy(update={"fill": like.fill})

    cell = Cell(
        model=subject.model,
        target=subject.target,
        prompt=subject.prompt,
        settings=Settings(capacity=1, tokens=1),
    )
    question = Question(
        axis=ends.axis,
        good=ends.good,
        bad=ends.bad,
        base=base,
        prompt_tokens=len(lab.prompt_ids(cell)),
        context=context,
        shape=state_shape(model, options.state),
        has_compile_cache=target.compile_cache,
        temperature=like.temperature or Question.temperature,
        may_change_axis=options.axis is None,
        extra_runs=options.extra_runs,
        abilities=abilities,
        rebuilds=tuple(variants_of(lab, subject).rebuilds()),
    )
    _check_fits(question, subject)
    return subject, question


def _first_in_matrix(lab: Lab, subject: Subject) -> Settings | None:
    cells = (cell for cell in lab.config.cells() if Subject(cell.model, cell.target, cell.prompt) == subject)
    first = min((cell.settings for cell in cells), key=lambda each: each.temperature, default=None)
    return first and first.model_copy(update={"ballast_mib": 0})


def _check_fits(question: Question, subject: Subject) -> None:
    capacity = question.at(question.bad).settings.capacity
    if question.context and capacity > question.context:
        option = "--capacity" if question.axis == "fill" else "--bad"
        raise KvcliffError(
            f"Capacity {capacity} is above the context of model {subject.model}, {question.context}. "
            f"Lower {option}."
        )
    if question.good < question.smallest:
        raise KvcliffError(
            f"--good must be at least {question.smallest} for prompt {subject.prompt} to fit, "
            f"not {question.good}."
        )
    if question.bad > question.largest:
        raise KvcliffError(
            f"A prompt of {question.bad} tokens and {question.base.tokens} more do not fit a cache "
            f"of {capacity}. Lower --bad or --tokens, or raise --capacity."
        )
