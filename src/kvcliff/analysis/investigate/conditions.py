"""Reducing a failing cell, one setting at a time, to the least that still fails."""

from dataclasses import replace

from kvcliff.analysis.investigate.edge import bisect
from kvcliff.analysis.investigate.evidence import EvidenceReader
from kvcliff.analysis.investigate.findings import Condition, Conditions
from kvcliff.analysis.investigate.flaky_edge import find_flaky_edge
from kvcliff.analysis.investigate.question import OPTION_AXIS, Question, value_of
from kvcliff.analysis.investigate.sizes import halvings, power_of_two_from
from kvcliff.analysis.investigate.trials import Trial
from kvcliff.core.options import OptionValue
from kvcliff.core.settings import DEFAULTS

RUNS_AFTER = 5  # with no more than these to spare, the causes come before a repeat
RUNS_AT_A_THRESHOLD = 3  # beside its bisection
SHORT_PROMPT = 16  # a prompt of more than twice this is also tried cut to it
# What a search along a size starts without, and takes out again where the fault does not need it.
SWITCHES = ("fill", "turns", "temperature", "strategy", "compile_cache")
_COUNTS = ("fill", "turns", "tokens", "capacity")  # of these the fault may need so many; of others, one value


def simplify(reader: EvidenceReader, question: Question) -> Question:
    """The question without the switches that its bad end fails without, and with a prompt that fits."""
    for name in SWITCHES:
        simpler = question.but(**{name: _default(question, name)})
        if name != question.axis and reader.fails(simpler.at(question.bad), f"does it need `{name}`?"):
            question = simpler
    if question.axis != "capacity" or question.smallest <= question.good:
        return question
    fits = question.but(fill=question.good - question.base.tokens)
    if reader.fails(fits.at(question.bad), "does a prompt that fits the good end fail?"):
        return fits
    if question.may_change_axis or question.smallest >= question.bad:
        return question.along("fill", question.at(question.bad), fits.base.fill, question.base.fill)
    return replace(question, good=question.smallest)


def conditions_of(reader: EvidenceReader, question: Question, first_bad: int) -> Conditions:
    """What the fault needs beside its place on the axis.

    Whether it needs a setting is tried at the bad end, and how much of it at the edge, so that the least
    cell that the answer names has itself been seen to fail.
    """
    failing = question.at(question.bad if question.is_of_size else first_bad)
    corner = question.at(first_bad)
    conditions: Conditions = {}
    for name in _reducible(question):
        if name == "capacity":  # a shorter prompt fits a smaller cache
            failing = corner
        for least in _least_values(question, failing, name):
            reduced, purpose = question.changed(failing, name, least), f"does it need `{name}`?"
            fails = None if reduced == failing else reader.fails(reduced, purpose)
            if fails and not reader.may_be_another_fault(reduced, failing):
                if not question.is_of_size:  # there, `simplify` has done this for all that can hide another
                    corner = failing = reduced
            elif fails is False and reader.passes(reduced, purpose, times=1 + (reader.spare > RUNS_AFTER)):
                if name not in _COUNTS:
                    conditions[name] = Condition((failing, reduced), equals=value_of(failing, name))
                elif found := _range_of(reader, question, corner, name, (failing, reduced)):
                    conditions[name] = found
                    corner = question.changed(corner, name, found.least) if name == "fill" else corner
            if fails is not None:
                break
    return conditions


def undecided_switches(reader: EvidenceReader, question: Question) -> list[str]:
    """The switches that the search kept without learning whether the fault needs them."""
    return [
        f"`{name}: {getattr(question.base, name)}`"
        for name in SWITCHES
        for without in [question.but(**{name: _default(question, name)}).at(question.bad)]
        if without in reader.purposes and without not in reader.results
    ]


def runs_to_reduce(question: Question) -> int:
    """How many settings, beside the switches, `conditions_of` will try the fault without."""
    end = question.at(question.bad)
    names = [name for name in _reducible(question) if name == "fill" or name not in SWITCHES]
    return sum(
        any(question.changed(end, name, least) != end for least in _least_values(question, end, name))
        for name in names
    )


def _reducible(question: Question) -> list[str]:
    others = [name for name in DEFAULTS if name not in (*SWITCHES, "options", "tokens")]
    options = [OPTION_AXIS + name for name in question.base.options]
    # Along the prompt's length, the number of tokens only moves the edge; the position speaks for both.
    tokens = [] if question.axis == "fill" else ["tokens"]
    capacity = [] if question.dynamic else ["capacity"]
    return [name for name in (*SWITCHES, *others, *options, *tokens, *capacity) if name != question.axis]


def _default(question: Question, name: str) -> OptionValue | None:
    if name == "strategy" and "fixed" not in question.abilities.strategies:
        return "growing"
    return DEFAULTS.get(name)


def _least_values(question: Question, failing: Trial, name: str) -> list[OptionValue | None]:
    """A setting's least value, and then others for a target that cannot run it."""
    settings = failing.settings
    if name == "fill" and question.prompt_tokens > 2 * SHORT_PROMPT:
        return [SHORT_PROMPT, 0]
    if name == "tokens":
        return [min(settings.tokens, max(DEFAULTS[name], settings.turns))]
    if name == "capacity":
        needs = question.prompt_length(failing) + settings.tokens
        return [size for size in (needs, power_of_two_from(needs)) if size < settings.capacity]
    return [_default(question, name)]


def _count(question: Question, trial: Trial, name: str) -> int:
    return question.prompt_length(trial) if name == "fill" else int(getattr(trial.settings, name))


def _range_of(
    reader: EvidenceReader, question: Question, corner: Trial, name: str, trials: tuple[Trial, Trial]
) -> Condition | None:
    """How much of a setting the fault needs, and for a size also how much it bears."""
    low, high = _count(question, trials[1], name), _count(question, corner, name)
    along = question.along(name, corner, low, high)
    if high - low <= 1:
        return Condition(trials, least=high)
    if not reader.fails(along.at(high), f"how much `{name}` does it need?"):
        return Condition(trials, least=high)
    reader.budget += halvings(low, high) + RUNS_AT_A_THRESHOLD
    edge = find_flaky_edge(reader, along) if reader.is_flaky else bisect(reader, along, low, high)
    if edge is None:
        return None
    for size in (edge.last_good, edge.first_bad):
        reader.fails(along.at(size), f"confirm how much `{name}` it needs", times=2)
    far = min(along.largest, 4 * high)
    if far > high and reader.passes(along.at(far), f"does it fail with more `{name}` too?", times=2):
        return Condition(
            trials, least=edge.first_bad, most=bisect(reader, along, high, far, falling=True).last_good
        )
    return Condition(trials, least=edge.first_bad)
