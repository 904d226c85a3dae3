"""Making the runs that the search asks for."""

import hashlib
from collections.abc import Sequence

from pydantic import ValidationError

from kvcliff._util.hashing import key_of
from kvcliff.analysis.check.document import Json, document, evidence_by_capacity
from kvcliff.analysis.check.evidence import PROMPT_PREFIX, Outcome, Trial, outcome_of
from kvcliff.analysis.check.pins import CheckedModel, keep
from kvcliff.analysis.check.question import Question
from kvcliff.analysis.check.search import account
from kvcliff.analysis.check.subject import context_of, subject_for
from kvcliff.config.messages import suggestion
from kvcliff.config.schema import Prompt
from kvcliff.config.targets import target_class
from kvcliff.core.errors import KvcliffError, NotNow, NotSetUp
from kvcliff.core.options import NO_OPTIONS, Options
from kvcliff.core.protocol import first_problem
from kvcliff.core.records import Cell, Settings
from kvcliff.judge.closed_form import prompt_of
from kvcliff.pipeline.lab import Lab
from kvcliff.pipeline.planner import unavailable
from kvcliff.pipeline.targets import target_facts
from kvcliff.runners.registry import is_runner, runner_names

USUAL_CAPACITY = 2048


def run_check(
    lab: Lab,
    target: str,
    model: str | None = None,
    capacities: Sequence[int] = (),
    options: Options = NO_OPTIONS,
    *,
    dry_run: bool = False,
) -> Json:
    """Makes the runs that the ledger lacks, and gives the check's JSON. It does not write results/."""
    return Check(lab, target, model, capacities, options).run(dry_run)


def target_for_runner(lab: Lab, runner: str) -> str:
    """The name of a target that is this runner with its defaults. It is added, if the config has none."""
    if not is_runner(runner):
        raise KvcliffError(f"There is no runner {runner!r}. {suggestion(runner, runner_names())}")
    try:
        plain = target_class(runner).model_validate({"runner": runner})
    except ValidationError as error:
        raise KvcliffError(
            f"Runner {runner} needs more keys ({first_problem(error)}). Put it in a config, with --target."
        ) from None
    targets = lab.config.targets
    name = next((name for name in targets if targets[name] == plain), runner)
    if targets.setdefault(name, plain) != plain:
        raise KvcliffError(f"The config has a target {runner} with keys of its own. Use --target {runner}.")
    return name


class Check:
    """One target's check. If the target is or goes away, `obstacle` says so, and the answer is partial."""

    def __init__(
        self, lab: Lab, target: str, model: str | None, capacities: Sequence[int], options: Options
    ) -> None:
        self._lab, self._target, self._options = lab, target, options
        self._state = lab.target(target)
        self._capacities = sorted(set(capacities)) or [
            min(USUAL_CAPACITY, context_of(lab, model) or USUAL_CAPACITY)
        ]
        self._subject = subject_for(lab, target, model, self._capacities[-1])
        self.obstacle: KvcliffError | None = None
        lab.add_model(self._subject.name, self._subject.model)

    def run(self, dry_run: bool = False) -> Json:
        """With `dry_run` it only reads the ledger, and lists the runs that would come `next`."""
        lab, runs_before = self._lab, self._lab.device_runs
        asked: dict[Question, dict[Trial, Outcome]] = {Question(size): {} for size in self._capacities}
        bundle_id = None
        try:
            if self._state.status != "ready":
                raise self._state.error(unavailable(self._target, self._state))
            facts = lab.model(self._subject.name).facts
            bundle_id, recorded = facts.bundle_id, self._recorded(facts.bundle_id)
            asked = {Question.about(facts, size): recorded[size] for size in self._capacities}
            if lacking := self._state.abilities and self._state.abilities.lacking(self._settings(1, 1)):
                raise KvcliffError(f"The runner of target {self._target} does not declare {lacking}.")
            if not dry_run:
                self._pin()
                for question, evidence in asked.items():
                    self._sweep(question, evidence)
        except KvcliffError as error:
            is_away = isinstance(error, NotNow | NotSetUp) or self._state.status != "ready"
            if not (is_away or any(asked.values())):
                raise
            self.obstacle = error
        identity, planted = (
            self._state.identity,
            target_facts(lab.config.targets[self._target], self._state).planted,
        )
        subject = {
            "target": self._target,
            "model": self._subject.name,
            "bundle_id": bundle_id,
            "build": identity and (identity.label or identity.os_build),
            "current": True,
            "evidence": "planted" if planted else "measured",
            "options": dict(self._options),
        }
        answer = document(subject, asked, str(self.obstacle or ""))
        answer["device_runs"] = lab.device_runs - runs_before
        answer["notes"][:0] = self._subject.notes
        if self.obstacle and answer["findings"]:
            answer["notes"].append(f"The search is not finished. {self.obstacle}")
        if dry_run:
            answer["next"] = [
                {"capacity": question.capacity, "prompt_tokens": trial.prompt, "tokens": trial.tokens}
                for question, evidence in asked.items()
                for trial in account(question, evidence).next
            ]
        return answer

    def _recorded(self, bundle_id: str) -> dict[int, dict[Trial, Outcome]]:
        """Every run of this check on the present build, whether or not the search would ask for it."""
        place = bundle_id, self._target, True, self._options
        return evidence_by_capacity(
            [
                entry
                for entry in self._lab.table().entries
                if entry.case
                and (entry.row.bundle_id, entry.row.target, entry.row.current_build, entry.row.option_set)
                == place
            ]
        )

    def _sweep(self, question: Question, evidence: dict[Trial, Outcome]) -> None:
        """A run that fell short last time gets one more attempt, since a refusal may pass."""
        for trial, outcome in list(evidence.items()):
            if outcome.read < trial.tokens and not outcome.is_faulty:
                self._measure(question, trial, evidence, again=True)
        while trials := account(question, evidence).next:
            self._measure(question, trials[0], evidence)

    def _measure(
        self, question: Question, trial: Trial, evidence: dict[Trial, Outcome], again: bool = False
    ) -> None:
        is_whole = trial == Trial.of(trial.prompt, trial.tokens)
        name = f"{PROMPT_PREFIX}{trial.prompt}" + ("" if is_whole else f"-{key_of(trial.tested)[:6]}")
        (entry,) = self._lab.measure([self._cell(name, question.capacity, trial)], again=again)
        if entry.case is None:
            raise KvcliffError(entry.row.reason)
        evidence[trial] = outcome_of(entry)

    def _cell(self, prompt: str, capacity: int, trial: Trial) -> Cell:
        """The cell that makes a trial, with its prompt under this name."""
        facts = self._lab.model(self._subject.name).facts
        ids = (
            prompt_of(trial.prompt, trial.tested)
            if facts.closed_form
            else _drawn(trial.prompt, facts.vocab_size)
        )
        self._lab.add_prompt(prompt, Prompt(ids=list(ids)))
        settings = self._settings(capacity, trial.tokens)
        return Cell(model=self._subject.name, target=self._target, prompt=prompt, settings=settings)

    def _pin(self) -> None:
        """So that a gate knows whose check this was, and an archive can make the model again."""
        subject, model = self._subject, self._lab.model(self._subject.name)
        checked = CheckedModel(
            name=subject.name,
            bundle_id=model.facts.bundle_id,
            source_id=model.recipe.origin.id,
            like=subject.like,
            entry=model.spec.model_dump(mode="json", exclude_unset=True),
        )
        keep(self._lab.project, checked)

    def _settings(self, capacity: int, tokens: int) -> Settings:
        strategies = self._state.abilities.strategies if self._state.abilities else ("fixed",)
        strategy = "fixed" if "fixed" in strategies else strategies[0]
        return Settings(capacity=capacity, tokens=tokens, strategy=strategy, options=self._options)


def _drawn(length: int, vocab_size: int | None) -> list[int]:
    """A twin's prompt: fixed random ids, away from the special ones at either end of a vocabulary."""
    size = vocab_size or 256
    stream = hashlib.shake_128(b"check").digest(2 * length)
    return [size // 8 + int.from_bytes(stream[2 * at : 2 * at + 2]) % (size * 3 // 4) for at in range(length)]
