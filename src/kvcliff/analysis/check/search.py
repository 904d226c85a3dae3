"""The sweep, as a pure function: from the runs so far to the faults that they show and the runs to make next.

The search is replayed from its start each time. Where it needs a run that is missing, it asks for it and
goes on with what it knows, so every stage has an answer, and that answer says whether it is exact.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from kvcliff.analysis.check.evidence import BLUNT_KINDS, Evidence, Outcome, Trial
from kvcliff.analysis.check.question import REPLY_TOKENS, Question
from kvcliff.analysis.check.spans import Spans, joined, within, without
from kvcliff.judge.closed_form import SHORTEST_PROMPT, Span

Phase = Literal["prefill", "decode", "both"]
Test = Callable[[int], bool | None]  # None: not known

FLICKER = 3  # right positions within a band, as where every other position is rounded to its neighbour
MOST_BANDS = 32  # listed from one sweep: more are joined with their neighbours
MOST_SEARCHES = 6  # for bands that each take runs of their own to place


@dataclass(frozen=True, order=True)
class Band:
    """Positions that go wrong."""

    first: int
    last: int
    phase: Phase
    kind: str
    trial: Trial  # a run that shows it
    exact: bool = True  # if not, it may begin before `first`
    is_placed: bool = True  # if not, a fault lies somewhere from `first` to `last`


class Account(NamedTuple):
    """What the runs show, and which to make next: none, when the search is over."""

    bands: list[Band]
    next: list[Trial]


def account(question: Question, evidence: Evidence) -> Account:
    """Every run that shows a fault is covered by a band, whether or not the search would have made it."""
    search = _Search(question, evidence)
    missing = [trial for trial in question.openings if trial not in evidence]
    search.sweep_decoding()
    search.place_in_prefill()
    search.place_after_prompts()
    search.add_the_rest()
    return Account(_merged(search.bands), missing or search.wanted[:1])


def _merged(bands: Sequence[Band]) -> list[Band]:
    """A band that begins at one position in both phases is one fault."""
    merged: list[Band] = []
    for band in sorted(bands):
        if merged and merged[-1].first == band.first and merged[-1].is_placed and band.is_placed:
            other = merged.pop()
            phase = band.phase if band.phase == other.phase else "both"
            band = replace(other, last=band.last, phase=phase, exact=band.exact and other.exact)
        merged.append(band)
    return merged


def _first_true(test: Test, false: int, true: int, hints: Iterable[int] = ()) -> tuple[int, bool]:
    """Bisects, after trying the hints in order. Gives the least value seen true, and whether it is exact."""
    guesses = iter(hints)
    while true - false > 1:
        middle = next((hint for hint in guesses if false < hint < true), (false + true) // 2)
        if (answer := test(middle)) is None:
            return true, False
        false, true = (false, middle) if answer else (middle, true)
    return true, True


def _last_of_band(is_wrong: Test, first: int, end: int) -> int:
    """Steps out in growing strides, so as not to pass over a gap into the next band, and then bisects."""

    def is_right(position: int) -> bool | None:
        return None if (wrong := is_wrong(position)) is None else not wrong

    known = first
    for position in dict.fromkeys(min(first + stride, end) for stride in (1, 16, 256, end)):
        if position == known or (wrong := is_wrong(position)) is None:
            break
        if not wrong:
            after, exact = _first_true(is_right, known, position)
            return after - 1 if exact else known
        known = position
    return known


def _commonest(wrong: Mapping[int, str], first: int, last: int) -> str:
    """The kind at a band's start: later, its effects may drown it."""
    kinds = [wrong[at] for at in range(first, min(last, first + 15) + 1) if at in wrong]
    return Counter(kinds).most_common(1)[0][0]


class _Search:
    def __init__(self, question: Question, evidence: Evidence) -> None:
        self.question, self.evidence = question, evidence
        self.bands: list[Band] = []
        self.wanted: list[Trial] = []
        self._end = question.capacity - 2  # the last position that a run can compute

    def _ask(self, trial: Trial) -> Outcome | None:
        """None if it has not run, or showed nothing."""
        outcome = self.evidence.get(trial)
        if outcome is None:
            self.wanted.append(trial)
        return outcome if outcome and (outcome.read or outcome.is_faulty) else None

    def _spans(self, *phases: Phase) -> Spans:
        return joined((band.first, band.last) for band in self.bands if band.phase in (*phases, "both"))

    def sweep_decoding(self) -> None:
        """Reads the bands off one long run. Where its output is lost for good, a longer prompt takes over."""
        trial = self.question.sweep
        for _ in range(MOST_SEARCHES):
            outcome = self._ask(trial)
            if outcome is None:
                return
            lost_at = self._place_failure(trial, outcome) if outcome.failure else self._read(trial, outcome)
            if lost_at is None or self.bands[-1].kind == "hang":
                return
            last = _last_of_band(self._step_is_lost, lost_at, self._end)
            self.bands[-1] = replace(self.bands[-1], last=last)
            if last == self._end or self._step_is_lost(last + 1) is not False:
                return
            trial = self.question.trial(last + 1, self.question.capacity, ())

    def _read(self, trial: Trial, outcome: Outcome) -> int | None:
        """Adds a run's bands in decoding. Gives the position from which it is garbage to its end, if any."""
        wrong, gap = {at: kind for at, kind in outcome.wrong.items() if at >= trial.prompt}, FLICKER
        while len(spans := joined(((at, at) for at in wrong), gap)) > MOST_BANDS:
            gap *= 2
        self.bands += [Band(*span, "decode", _commonest(wrong, *span), trial) for span in spans]
        if (
            not spans
            or spans[-1][1] < self._end - FLICKER
            or wrong[spans[-1][1]] not in ("garbage", "mismatch")
        ):
            return None
        return next(at for at in wrong if at >= spans[-1][0] and wrong[at] in ("garbage", "mismatch"))

    def _place_failure(self, trial: Trial, outcome: Outcome) -> int | None:
        """A crash leaves no tokens, so this finds the fewest that bring it on. Hangs take too long."""
        assert outcome.failure

        def shortened(tokens: int) -> Trial:
            return replace(trial, tokens=tokens)

        def fails(tokens: int) -> bool | None:
            return None if (found := self._ask(shortened(tokens))) is None else bool(found.failure)

        if outcome.failure == "hang":
            self.bands.append(Band(trial.prompt - 1, self._end, "decode", "hang", trial, False, False))
            return None
        tokens, exact = _first_true(fails, 0, trial.tokens, [2, 1])
        if exact and tokens > 1:
            self._read(shortened(tokens - 1), self.evidence[shortened(tokens - 1)])
        position = trial.prompt + max(tokens, 2) - 2
        if tokens == 1:  # nothing was decoded, and the search of the prefill will place it
            return None
        self.bands.append(Band(position, position, "decode", outcome.failure, shortened(tokens), exact))
        return position if exact else None

    def _step_is_lost(self, position: int) -> bool | None:
        outcome = self._ask(self.question.trial(position, 2, ()))
        if outcome is None or not (outcome.failure or outcome.read == 2 or position in outcome.wrong):
            return None
        return bool(outcome.failure) or outcome.wrong.get(position) in ("garbage", "mismatch")

    def _prefill_kind(self, prompt: int, tested: Spans | None = None) -> str | None:
        """What is wrong with a prompt's next token: empty if nothing, and None if that is not known."""
        trial = self.question.trial(prompt, 1, tested)
        for other in self.question.openings:
            outcome = self.evidence.get(other)
            if replace(other, tokens=1) == trial and outcome and outcome.failure in (None, "hang"):
                trial = other
        outcome = self._ask(trial)
        return None if outcome is None else outcome.failure or outcome.wrong.get(prompt - 1, "")

    def _prefill_fails(self, prompt: int, tested: Spans | None = None) -> bool | None:
        return None if (kind := self._prefill_kind(prompt, tested)) is None else bool(kind)

    def place_in_prefill(self) -> None:
        """Finds the bands that spoil the prompts of the opening runs."""
        kinds = {trial.prompt: self._prefill_kind(trial.prompt) for trial in self.question.openings}
        failing = [prompt for prompt, kind in kinds.items() if kind and kind != "hang"]
        if not failing:
            return
        self._try_decoding_bands_in_prefill(failing)
        for _ in range(MOST_SEARCHES):
            prompt = next((each for each in failing if self._is_unexplained(each, failing[-1])), None)
            if prompt is None:
                return
            passing = [each for each, kind in kinds.items() if kind == "" and each % 2 and each < prompt]
            self._place_band(max(passing, default=0), prompt, failing[-1])
        if self._is_unexplained(failing[-1], failing[-1]):
            trial = self.question.trial(failing[-1], 1, self._suspects(failing[-1]))
            kind = self._prefill_kind(trial.prompt, trial.tested) or ""
            first = min(self._spans("prefill")[-1][1] + 1, trial.prompt - 1)
            self.bands.append(Band(first, trial.prompt - 1, "prefill", kind, trial, False, False))

    def _try_decoding_bands_in_prefill(self, failing: Sequence[int]) -> None:
        """One short run for each. It leaves out the prompt's last token, which some runtimes decode."""
        seen = joined(span for each in failing for span in self.question.seen_in(Trial.of(each, 1)))
        for at, band in enumerate(self.bands):
            prompt = min(band.first + 2 + FLICKER, self._end + 1)
            tested = within([(band.first, band.last)], 1, prompt - 2)
            is_worth_a_run = band.kind not in BLUNT_KINDS and tested and within(seen, band.first, band.last)
            if is_worth_a_run and self._prefill_kind(prompt, tested) not in (None, "", *BLUNT_KINDS):
                self.bands[at] = replace(band, phase="both")

    def _suspects(self, prompt: int) -> Spans:
        """The positions of a prompt that no band accounts for."""
        decoded = within(self._spans("decode"), prompt - 1, prompt - 1)
        return without([(1, prompt - 1)], [*self._spans("prefill"), *decoded])

    def _is_unexplained(self, prompt: int, longest: int) -> bool:
        if self._prefill_kind(prompt) in BLUNT_KINDS:
            return not within(self._spans("prefill"), prompt - 1, prompt - 1)
        seen = self.question.seen_in(Trial.of(prompt, 1))
        suspects = within(self._suspects(prompt), seen[0][0], prompt - 1)
        if suspects != seen and prompt != longest and not self.question.sight:
            return False  # the longest prompt holds these positions too
        if not suspects:
            return False
        kind = self._prefill_kind(prompt, self._suspects(prompt))
        return bool(kind) and not (
            kind in BLUNT_KINDS and within(self._spans("prefill"), prompt - 1, prompt - 1)
        )

    def _place_band(self, passing: int, failing: int, longest: int) -> None:
        """Finds the shortest prompt that fails, the first wrong position in it, and the band's end."""
        is_blunt = self._prefill_kind(failing) in BLUNT_KINDS
        earlier = [last + 1 for _, last in self._spans("prefill") if last + 1 < failing]

        def tested(prompt: int) -> Spans | None:
            return None if is_blunt else self._suspects(prompt)

        starts = [band.first for band in self.bands if band.phase == "decode"]
        prompt, exact = self._shortest(
            lambda each: self._prefill_fails(each, tested(each)),
            max(passing, *earlier, SHORTEST_PROMPT - 1) if is_blunt else max(passing, SHORTEST_PROMPT - 1),
            failing,
            [*starts[:1], *self.question.turning_points],
        )
        trial = self.question.trial(prompt, 1, tested(prompt))
        kind, first = self._prefill_kind(prompt, tested(prompt)) or "", prompt - 1
        if kind in BLUNT_KINDS:
            last = _last_of_band(lambda at: self._is_blunt_at(at, longest), first, longest - 1)
        else:
            first, is_sharp = _first_true(
                lambda at: self._prefill_fails(prompt, within(trial.tested, 1, at)),
                self.question.seen_in(trial)[0][0] - 1 if self.question.seen_in(trial) else first - 1,
                first,
                [
                    prompt - 2,
                    prompt - 3,
                    1,
                    2,
                    *(at - by for at in self.question.turning_points for by in (0, 1)),
                ],
            )
            exact &= is_sharp
            last = _last_of_band(lambda at: self._is_wrong_near(at, prompt, longest), first, longest - 1)
        self.bands.append(Band(first, last, "prefill", kind, trial, exact))

    def _is_blunt_at(self, position: int, longest: int) -> bool | None:
        """With a prompt of an odd length, for the same reason as in `_shortest`."""
        kind = self._prefill_kind(min((position + 1) | 1, longest))
        return None if kind is None else kind in BLUNT_KINDS

    def _is_wrong_near(self, position: int, shortest: int, longest: int) -> bool | None:
        """Whether this position or one just after it is wrong, in a prompt that can show it."""
        prompt = min(longest, max(shortest, position + 2 + FLICKER)) if self.question.sight else longest
        return self._prefill_fails(prompt, ((min(position, prompt - 1 - FLICKER), position + FLICKER),))

    def _shortest(self, fails: Test, passing: int, failing: int, edges: Iterable[int]) -> tuple[int, bool]:
        """The shortest prompt that fails. It bisects the odd lengths, as a fault may spare aligned ones."""
        if passing < SHORTEST_PROMPT < failing and fails(SHORTEST_PROMPT):
            return SHORTEST_PROMPT, True
        is_round = (failing - 1).bit_count() == 1 or failing.bit_count() == 1
        lengths = [failing - 1] * is_round + [edge + by for edge in edges for by in (2, 0, 4)]
        half, exact = _first_true(
            lambda half: fails(2 * half + 1),
            max(passing - 1, 0) // 2,
            failing // 2,
            [(each - 1) // 2 for each in lengths],
        )
        odd = min(2 * half + 1, failing)
        if exact and odd % 2 and odd - 1 > max(passing, SHORTEST_PROMPT - 1):
            even = fails(odd - 1)
            return odd - bool(even), even is not None
        return odd, exact

    def _after_prompt(self, trial: Trial) -> list[tuple[int, str]] | None:
        """What goes wrong in decoding after a sound prefill, at positions that the sweep found right."""
        outcome, known = self._ask(trial), self._spans("decode")
        if outcome is None:
            return None
        if outcome.failure:
            is_known = within(known, trial.prompt, trial.prompt + trial.tokens - 2) or within(
                self._spans("prefill"), trial.prompt - 1, trial.prompt - 1
            )
            return [] if is_known else [(trial.prompt, outcome.failure)]
        wrong = []
        for at, kind in outcome.wrong.items():
            is_known = within(known, at - FLICKER, at + FLICKER)
            if at < trial.prompt or (is_known and kind in BLUNT_KINDS):
                break  # what follows may be its effect
            wrong += [] if is_known else [(at, kind)]
        return wrong

    def place_after_prompts(self) -> None:
        """Finds a fault in decoding that takes a longer prompt to bring on."""
        found = {trial: self._after_prompt(trial) for trial in self.question.openings[1:]}
        failing = {trial: wrong for trial, wrong in found.items() if wrong and wrong[0][1] != "hang"}
        if not failing:
            return
        trial, wrong = next(iter(failing.items()))
        tokens = max(wrong[0][0] - trial.prompt + 2, min(trial.tokens, REPLY_TOKENS))
        passing = [each.prompt for each in found if found[each] == [] and each.prompt % 2 and each < trial]

        def with_prompt(prompt: int) -> Trial:
            return trial if prompt == trial.prompt else self.question.trial(prompt, tokens)

        def fails(prompt: int) -> bool | None:
            return None if (seen := self._after_prompt(with_prompt(prompt))) is None else bool(seen)

        prompt, exact = self._shortest(
            fails, max(passing, default=2), trial.prompt, self.question.turning_points
        )
        first, kind = (self._after_prompt(with_prompt(prompt)) or wrong)[0]
        last = max(first, *(each[-1][0] for each in failing.values()))
        self.bands.append(
            Band(first, last, "decode", kind, with_prompt(prompt), exact and kind not in _FAILURES)
        )

    def add_the_rest(self) -> None:
        """A fault that no band accounts for, as from a run that would now pass, is a band of its own."""
        for trial, outcome in sorted(self.evidence.items()):
            if outcome.is_faulty and (band := self._unaccounted(trial, outcome)):
                self.bands.append(band)

    def _unaccounted(self, trial: Trial, outcome: Outcome) -> Band | None:
        end, known = trial.prompt + trial.tokens - 2, self._spans("prefill", "decode")
        span: Span
        if outcome.failure:
            span, kind, phase = (0, end), outcome.failure, "prefill" if trial.tokens == 1 else "both"
            known = joined((band.first, band.last) for band in self.bands if band.kind == kind)
        elif (first := min(outcome.wrong)) < trial.prompt:
            span, kind, phase = (0, first), outcome.wrong[first], "prefill"
        else:
            last = joined(((at, at) for at in outcome.wrong), FLICKER)[0][1]
            is_new = not within(known, first - FLICKER, first + FLICKER)
            return Band(first, last, "decode", outcome.wrong[first], trial, False) if is_new else None
        return None if within(known, *span) else Band(*span, phase, kind, trial, False, False)  # type: ignore[arg-type]


_FAILURES = ("crash", "hang", "gpu")
