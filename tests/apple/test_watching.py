"""The long waits, on a clock that only sleeping moves."""

import json
import time

import pytest

from kvcliff.apple.failures import DevicectlError, Failure
from kvcliff.apple.watching import Hung, follow
from kvcliff.errors import NotNow
from kvcliff.machine.allowance import Allowance


@pytest.fixture(autouse=True)
def _clock(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))


class Runner:
    """`phases` gives the second at which each phase begins."""

    stamp = "1"

    def __init__(self, phases, build="1", log=b"a log"):
        self.phases, self.build, self.log = phases, build, log
        self.polls, self.stopped = 0, False

    def read(self, name):
        if name == "log.txt":
            if self.log is None:
                raise DevicectlError(Failure.UNPLUGGED)
            return self.log
        if name == "result.json":
            return b'{"run_id": "r", "token_ids": [1]}'
        self.polls += 1
        begun = [phase for phase, start in self.phases.items() if start <= time.monotonic()]
        beat = {"run_id": "r", "build": self.build, "beat": self.polls, "tokens": 0}
        return json.dumps({**beat, "phase": begun[-1]}).encode() if begun else None

    def is_alive(self):
        return True

    def require_device(self):
        pass

    def stop(self):
        self.stopped = True


def followed(runner):
    return follow(runner, "r", Allowance(1800), frozen_after_s=180)


def test_cooling_and_a_long_prefill_are_not_a_hang_and_are_polled_gently():
    runner = Runner({"cooling": 0, "loading": 420, "prefill": 700, "finished": 1400})
    assert followed(runner)["token_ids"] == [1]
    assert runner.polls < 1400 / 4


def test_a_short_cell_is_seen_to_end_at_once():
    followed(Runner({"loading": 0, "finished": 2}))
    assert time.monotonic() < 2.5


def test_a_load_that_never_ends_is_hung_in_time_to_keep_its_log(capsys):
    runner = Runner({"loading": 0})
    with pytest.raises(Hung, match="within `timeout_s`"):
        followed(runner)
    assert 1700 < time.monotonic() < 1790
    assert runner.stopped and capsys.readouterr().out == "a log\n"


@pytest.mark.parametrize(
    ("runner", "said"),
    [
        (Runner({}), "never began"),
        (Runner({"cooling": 0, "loading": 600}), "too little of `timeout_s`"),
        (Runner({"finished": 0}, build="2"), "Another build"),
        (
            Runner({"finished": 0}, log=b"kIOGPUCommandBufferCallbackErrorBackgroundExecutionNotPermitted"),
            "front",
        ),
    ],
)
def test_what_says_nothing_of_the_cell_is_not_now(runner, said):
    with pytest.raises(NotNow, match=said):
        followed(runner)


def test_a_result_outlives_the_loss_of_its_log_and_claims_no_clean_gpu():
    result = followed(Runner({"finished": 0}, log=None))
    assert (result["token_ids"], result["details"]) == ([1], {"gpu_errors": None})
