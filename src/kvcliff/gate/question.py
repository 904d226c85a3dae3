"""What a gate was asked. Only this is kept: the answer is derived from the ledger whenever it is shown."""

from kvcliff.gate.criteria import Check, Criteria
from kvcliff.records import Abilities, Frozen, Identity
from kvcliff.tables.builds import Build


class GateQuestion(Frozen):
    format: int = 1
    asked: str = ""  # UTC, ISO 8601
    model: str
    target: str
    prompt: str
    criteria: Criteria
    bundle_id: str | None = None  # these two are None while the target is away
    identity: Identity | None = None
    prompt_ids: tuple[int, ...] = ()
    context: int | None = None
    abilities: Abilities = Abilities()
    compile_cache: bool = True

    @property
    def checks(self) -> list[Check]:
        if not self.prompt_ids:
            return []
        return self.criteria.checks(
            len(self.prompt_ids), has_compile_cache=self.compile_cache, abilities=self.abilities
        )

    @property
    def build(self) -> Build | None:
        if self.identity is None:
            return None
        return Build(self.model, self.target, bundle_id=self.bundle_id, **self.identity.columns)
