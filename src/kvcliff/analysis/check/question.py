"""What a check asks at one capacity, and the runs that it opens with."""

from dataclasses import dataclass

from kvcliff.analysis.check.evidence import Trial
from kvcliff.analysis.check.spans import Spans, within
from kvcliff.core.records import ModelFacts
from kvcliff.judge.closed_form import SHORTEST_PROMPT

SMALLEST_CAPACITY = 8
REPLY_TOKENS = 40  # after a longer prompt: enough to see that decoding takes over rightly
_LONGER_PROMPTS = 5


@dataclass(frozen=True)
class Question:
    """A capacity, with what the search must know of the model."""

    capacity: int
    turning_points: tuple[int, ...] = ()  # lengths past which the model computes differently
    sight: int | None = None  # a prompt's next token shows faults in only this many of its last positions
    has_switches: bool = True  # a prompt can say at which positions to test

    @classmethod
    def about(cls, facts: ModelFacts, capacity: int) -> "Question":
        """A model without a closed form shows only whether each token is right."""
        form = facts.closed_form
        if form is None:
            return cls(capacity, sight=1, has_switches=False)
        points = {point for point in (form.window, form.factor_switch) if point and point < capacity}
        return cls(capacity, tuple(sorted(points)), form.sight)

    def trial(self, prompt: int, tokens: int, tested: Spans | None = None) -> Trial:
        """The trial with as many of these tokens as fit."""
        return Trial.of(prompt, min(tokens, self.capacity - prompt), tested if self.has_switches else None)

    def seen_in(self, trial: Trial) -> Spans:
        """The positions of the prompt that its next token speaks for."""
        return within(trial.tested, trial.prompt - (self.sight or trial.prompt), trial.prompt - 1)

    @property
    def sweep(self) -> Trial:
        """The run that decodes every position."""
        return self.trial(SHORTEST_PROMPT, self.capacity)

    @property
    def openings(self) -> list[Trial]:
        """The runs that a sound runtime needs, shortest prompt first. One more decodes to the end."""
        lengths = sorted(self._prompt_lengths())
        middle = min(lengths, key=lambda length: abs(length - self.capacity // 2))
        longer = [self.trial(each, self.capacity if each == middle else REPLY_TOKENS) for each in lengths]
        return [self.sweep, *longer]

    def _prompt_lengths(self) -> list[int]:
        """Prefills go wrong in their last chunk: when it is one token, or whole, or of an awkward length."""
        longest = (self.capacity - 4) | 1
        power = 1 << (longest - 2).bit_length() - 1
        before_a_turn = [point - 3 for point in self.turning_points if self.sight != point]
        wanted = [
            longest,
            power + 1,
            *before_a_turn,
            power // 2,
            (power + longest) // 16 * 8 + 6,
            power // 8 + 3,
        ]
        if self.sight and 1 < self.sight < longest:
            # Each prompt shows only a window, so they are laid end to end where that covers them all.
            tiles = [*range(longest, 0, -self.sight)]
            wanted = [*tiles, *wanted] if len(tiles) <= _LONGER_PROMPTS else [self.sight + 3, *wanted]
        lengths = (min(max(length, SHORTEST_PROMPT + 1), longest) for length in wanted)
        return list(dict.fromkeys(lengths))[:_LONGER_PROMPTS]
