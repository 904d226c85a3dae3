"""How a run's tokens fall into turns. Runners follow this rule, and the judge replays it.

It needs only the standard library of Python 3.9.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

THEN = "then"  # in a probe's `settings`: the runner feeds the user's later messages


def turn_lengths(tokens: int, turns: int) -> list[int]:
    """How many tokens each turn reads. The last turn takes the remainder."""
    share = tokens // turns
    return [share] * (turns - 1) + [tokens - share * (turns - 1)]


class Conversation:
    """Keeps the books of one request: what the model has been told, and what it has yet to say.

        talk = Conversation(request)
        for turn in talk.turns():
            while talk.wanted:
                talk.add(the_token_after(talk.text))

    `text` only grows, except that a template's own closing replaces the token that ended a reply. That
    token was never fed, so a cache of `text` stays valid.
    """

    def __init__(self, request: Mapping[str, Any]) -> None:
        self.text: list[int] = list(request["prompt_ids"])
        self.token_ids: list[int] = []  # all that was generated
        self.wanted = 0  # how many more tokens this turn may read
        self._lengths = turn_lengths(request["tokens"], request.get("turns", 1))
        self._end_ids: Sequence[int] = request.get("end_ids", ())
        self._then_ids: Sequence[Sequence[int]] = request.get("then_ids", ())
        self._turn, self._has_ended = 0, False

    def turns(self) -> Iterator[int]:
        """Begins each turn, counted from 1. It stops after one that was left unfinished."""
        for length in self._lengths:
            if self.wanted:
                return
            if self._turn and self._then_ids:
                if self._has_ended:
                    self.text.pop()
                self.text += self._then_ids[self._turn - 1]
            self._turn, self.wanted, self._has_ended = self._turn + 1, length, False
            yield self._turn

    def add(self, token: int) -> None:
        """Takes one generated token."""
        self.text.append(token)
        self.token_ids.append(token)
        self._has_ended = token in self._end_ids
        self.wanted = 0 if self._has_ended else max(0, self.wanted - 1)

    @property
    def result(self) -> dict[str, Any]:
        """The fields of a result that follow from the tokens."""
        return {
            "token_ids": self.token_ids,
            "stop_reason": "eos" if self._has_ended else "length",
            "turns": self._turn - bool(self.wanted),
        }
