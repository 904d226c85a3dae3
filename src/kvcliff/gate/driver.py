"""Runs what the criteria still lack, through the ledger."""

from kvcliff.config.schema import Prompt
from kvcliff.errors import KvcliffError
from kvcliff.gate.criteria import Check, Criteria
from kvcliff.lab import Lab
from kvcliff.planning.planner import unavailable
from kvcliff.records import Cell, Settings
from kvcliff.rows import Entry
from kvcliff.running.targets import target_facts
from kvcliff.tables.builds import Build

LONG_PROMPT = "builtin long"


class Gate:
    def __init__(self, lab: Lab, model: str, target: str, prompt: str | None, criteria: Criteria) -> None:
        self.lab, self.model, self.target, self.criteria = lab, model, target, criteria
        self.state = lab.target(target)
        self.prompt = prompt or self._long_prompt()
        self.checks: list[Check] = []
        self.prompt_ids: tuple[int, ...] = ()
        self.build: Build | None = None
        self.obstacle = self._obstacle()  # why no run could give `fixed`
        if self.state.identity:
            bundle_id = lab.model(model).facts.bundle_id
            self.build = Build(
                model,
                target,
                bundle_id=bundle_id,
                **self.state.identity.model_dump(exclude={"label", "facts"}),
            )
        if self.state.status != "not-set-up" and not lab.model(model).spec.oracle:
            self._check_context()
            self._resolve_prompt(may_shorten=prompt is None)
            self.checks = criteria.checks(len(self.prompt_ids), has_compile_cache=self.state.compile_cache)

    def cells(self) -> list[Cell]:
        """Each asks for as many repeats as it takes to make up for attempts that crashed or hung."""
        cells = [self._cell(check.settings, check.repeats) for check in self.checks if not self.obstacle]
        recorded = self.lab.recorded(cells)
        return [
            self._cell(cell.settings, cell.repeats + _lost(entry))
            for cell, entry in zip(cells, recorded, strict=True)
        ]

    def _cell(self, settings: Settings, repeats: int) -> Cell:
        return Cell(
            model=self.model, target=self.target, prompt=self.prompt, settings=settings, repeats=repeats
        )

    def _check_context(self) -> None:
        largest = max(*self.criteria.capacities, self.criteria.safe_capacity)
        context = self.lab.model(self.model).facts.context
        if context and largest > context:
            raise KvcliffError(
                f"Capacity {largest} is above the context of model {self.model}, {context}. "
                "Name the sizes to test with --capacity, and the long run's with --long-tokens."
            )

    def _resolve_prompt(self, *, may_shorten: bool) -> None:
        """A guard cannot be seen at work with a prompt that is longer than its cap."""
        self.prompt_ids = self.lab.prompt_ids(self._cell(Settings(capacity=1, tokens=1), 1))
        room = (self.criteria.safe_capacity - self.criteria.tokens) * 3 // 4
        if may_shorten and 0 < room < len(self.prompt_ids):
            self.prompt_ids = self.prompt_ids[:room]
            self.prompt = self._add_prompt(f"{LONG_PROMPT} cut to {room}", Prompt(ids=list(self.prompt_ids)))

    def _add_prompt(self, name: str, prompt: Prompt) -> str:
        while name in self.lab.config.prompts:  # the user's own keeps its name
            name += "+"
        self.lab.add_prompt(name, prompt)
        return name

    def _long_prompt(self) -> str:
        """Under the config's own name for it, where it has one."""
        prompts = self.lab.config.prompts
        name = next((name for name, prompt in prompts.items() if prompt.builtin == "long"), None)
        return name or self._add_prompt(LONG_PROMPT, Prompt(builtin="long"))

    def _obstacle(self) -> str | None:
        spec = self.lab.config.models.get(self.model) or self.lab.model(self.model).spec
        if spec.oracle:
            return (
                f"The gate needs the oracle's weights, and model {self.model} has only a published oracle. "
                "Give the gate a model that has a `source` and no `oracle`."
            )
        if target_facts(self.lab.config.targets[self.target], self.state).planted:
            return f"Target {self.target} is planted or simulated, and only measured runs can pass the gate."
        return unavailable(self.target, self.state) if self.state.status != "ready" else None


def _lost(entry: Entry | None) -> int:
    """Repeats of which every attempt crashed or hung."""
    records = entry.case.records if entry and entry.case else ()
    answered = {record.repeat for record in records if record.status in ("ok", "refused")}
    return len({record.repeat for record in records} - answered)
