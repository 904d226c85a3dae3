"""The check that `gate` and `investigate` run beside a real model, where a test model reaches the target."""

from collections.abc import Sequence

from kvcliff.analysis.check.bearing import GREETING, GREETING_TOKENS, computes
from kvcliff.analysis.check.document import Json
from kvcliff.analysis.check.driver import Check
from kvcliff.analysis.check.evidence import Outcome, Trial
from kvcliff.analysis.check.question import SMALLEST_CAPACITY, Question
from kvcliff.analysis.check.search import account
from kvcliff.core.errors import KvcliffError, NotNow
from kvcliff.core.options import Options
from kvcliff.core.records import Settings
from kvcliff.judge.closed_form import SHORTEST_PROMPT
from kvcliff.pipeline.lab import Lab
from kvcliff.pipeline.ledger import Ledger

_SET_ASIDE = "kvcliff only asked whether this target computes a test model, and it does not"


class Unreachable(KvcliffError):
    """No test model reaches the target, so nothing is known of how it would fare."""


def check_alongside(
    lab: Lab, model: str, target: str, capacities: Sequence[int], options: Options, *, sound_at: int
) -> Json:
    """Checks the target with a test model like `model`, until it is swept or one fault is placed.

    `sound_at` is a capacity at which the real model passes. It raises `Unreachable`, or `NotNow` if the
    target goes away.
    """
    try:
        if min(*capacities, sound_at) < SMALLEST_CAPACITY:
            raise KvcliffError(f"It needs a capacity of {SMALLEST_CAPACITY}.")
        check = _Alongside(lab, target, model, capacities, options)
        check.greet(sound_at)
        answer = check.run()
        if check.obstacle and not answer["findings"]:
            raise check.obstacle
    except NotNow:
        raise
    except KvcliffError as error:
        raise Unreachable(f"No test model of `kvcliff check` could reach target {target}. {error}") from None
    return answer


def for_diagnosis(lab: Lab, model: str, target: str, failing: Settings, sound_at: int) -> Json | None:
    """What `investigate` adds to its answer. None for a target that is not to be checked."""
    if not lab.config.targets[target].check:
        return None
    try:
        answer = check_alongside(lab, model, target, [failing.capacity], failing.options, sound_at=sound_at)
    except (Unreachable, NotNow) as error:
        return {"status": "untested", "summary": str(error), "findings": [], "notes": []}
    del answer["device_runs"]  # of this call, where a diagnosis holds only what the ledger does
    return answer


class _Alongside(Check):
    def greet(self, capacity: int) -> None:
        """Asks, in one short run, whether the target computes the test model. A no is not a fault."""
        lab, bundle_id = self._lab, self._lab.model(self._subject.name).facts.bundle_id
        place = bundle_id, self._target, True, self._options
        earlier = [
            each
            for each in lab.table().entries
            if (each.row.bundle_id, each.row.target, each.row.current_build, each.row.option_set) == place
        ]
        self._pin()
        if any(map(computes, earlier)):
            return
        failed = [record for each in earlier for record in each.dismissed if record.dismissed == _SET_ASIDE]
        if not failed:
            (entry,) = lab.measure(
                [self._cell(GREETING, capacity, Trial.of(SHORTEST_PROMPT, GREETING_TOKENS))]
            )
            if entry.case is None:
                raise KvcliffError(entry.row.reason)
            if computes(entry):
                return
            failed = list(entry.case.records)
            for record in failed:
                Ledger(lab.project.ledger).dismiss(record, _SET_ASIDE)
        did = "did not give that model's tokens" if failed[-1].status == "ok" else failed[-1].status
        raise KvcliffError(
            f"Given one, it {did} (run {failed[-1].run_id}, which is not counted). That is no fault if it "
            "runs only your own model. To try again, run `kvcliff check --model` with it."
        )

    def _sweep(self, question: Question, evidence: dict[Trial, Outcome]) -> None:
        """Placing every band is for `kvcliff check` itself: one is enough for these answers."""
        while True:
            bands, trials = account(question, evidence)
            if not trials or any(band.exact and band.is_placed for band in bands):
                return
            self._measure(question, trials[0], evidence)
