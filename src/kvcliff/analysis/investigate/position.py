"""Where in the text a fault begins, from the tokens at which the outputs go wrong."""

from kvcliff.analysis.investigate.edge import results_by_size
from kvcliff.analysis.investigate.evidence import EvidenceReader
from kvcliff.analysis.investigate.findings import Position
from kvcliff.analysis.investigate.question import Question

PROMPTS_BEFORE = 12  # prompt lengths that decode up to a position that varies, before it counts as the first


def position_of(book: EvidenceReader, question: Question) -> Position | None:
    """None off the fill axis, over several turns, and where no output shows a place, as after a crash."""
    if question.axis != "fill" or question.base.turns > 1:
        return None
    seen, tokens = results_by_size(book, question), question.base.tokens
    onsets = {
        (size, attempt.onset)
        for size in seen
        for attempt in book.attempts(question.at(size))
        if attempt.outcome == "bad" and attempt.onset is not None
    }
    if not onsets:
        return None
    # The first token of an output is computed at the prompt's last position.
    first = min(size - 1 + onset for size, onset in onsets)
    through = {(size, onset) for size, onset in onsets if size - 1 <= first}
    spared = not book.patience and any(
        size - 1 <= first < size - 1 + tokens for size in seen if not seen[size]
    )
    if (
        not spared
        and all(size - 1 + onset == first for size, onset in through)
        and max(dict(through).values())
    ):
        return Position(first, "fixed")
    near = {onset for size, onset in onsets if size <= min(onsets)[0] + tokens}
    return Position(first, "prompt" if len(near) == 1 or max(near) < tokens / 4 else "varies")


def look_for_earlier(book: EvidenceReader, question: Question) -> None:
    """A faint fault flips a token only at a close call, so more texts show it nearer to its start."""
    position = position_of(book, question)
    if position and position.kind == "varies":
        tokens = question.base.tokens
        sizes = range(max(question.smallest, position.first - tokens + 2), position.first + 1)
        tried = [size for size in sizes if question.at(size) in book.purposes]
        untried = sorted(
            set(sizes) - set(tried), key=lambda size: (abs(position.first - tokens // 2 - size), size)
        )
        if untried and len(tried) < PROMPTS_BEFORE:
            book.fails(question.at(untried[0]), "does an output go wrong earlier?", retry=False)
