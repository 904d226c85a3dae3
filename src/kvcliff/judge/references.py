"""The runs with which a `reference:` target can vouch for the targets that name it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from kvcliff.judge.baselines import Output
from kvcliff.judge.case import Case


class References:
    """Collects them as they are judged. Judge the targets in order of their `depth`."""

    def __init__(self, cases: Sequence[Case]) -> None:
        # Old records may name another reference than today's config, which then wins.
        by_age = sorted(cases, key=lambda case: (case.target_is_current, case.target_facts.reference or ""))
        self._named = {case.target: case.target_facts.reference for case in by_age}
        self._wanted = set(self._named.values())
        self._runs: dict[Hashable, list[tuple[Output, bool]]] = defaultdict(list)

    def depth(self, target: str) -> int:
        """How long the chain of references behind a target is. Those that name each other have none."""
        chain = [target]
        while (following := self._named.get(chain[-1])) and following not in chain:
            chain.append(following)
        return chain.index(following) if following else len(chain) - 1

    def add(self, case: Case, outputs: Iterable[Output], proves_health: bool) -> None:
        """Takes the outputs of a case that has been judged."""
        if case.target in self._wanted and not (case.settings.temperature or case.target_facts.planted):
            place = case.target, case.model_facts.bundle_id, case.conversation
            self._runs[place] += [(output, proves_health) for output in outputs]

    def of(self, case: Case) -> list[Output] | None:
        """The sound outputs of the case's reference. None if it has none, or that has not run this prompt."""
        place = self._named[case.target], case.model_facts.bundle_id, case.conversation
        if not (self.depth(case.target) and self._runs.get(place)):
            return None
        # Its runs with further options may be as lossy as the one in doubt.
        fewest = min(len(output.case.settings.options) for output, _ in self._runs[place])
        sound = [
            each for each, proves in self._runs[place] if proves and len(each.case.settings.options) == fewest
        ]
        return sorted(sound, key=lambda each: (each.size, each.ids, each.finding.worst_window))
