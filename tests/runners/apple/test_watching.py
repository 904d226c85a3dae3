"""The long waits, on a clock that only sleeping moves."""

import json
import time

import pytest

from kvcliff.core.errors import NotNow
from kvcliff.runners.apple.devicectl import DevicectlError, Failure
from kvcliff.runners.apple.watching import Hung, NoResult, follow
from kvcliff.runners.host import TimeBudget


@pytest.fixture(autouse=True)
def _clock(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))


class Runner:
    """`phases` gives the second at which each phase begins."""

    stamp = "1"

    def __init__(self, phases, build="1", log=b"a log", dies=False, **reported):
        self.dies, self.reported = dies, reported
        self.phases, self.build, self.log = phases, build, log
        self.polls, self.stopped = 0, False

    def read(self, name):
        if name == "log.txt":
            if self.log is None:
                raise DevicectlError(Failure.UNPLUGGED)
            return self.log
        if name == "result.json":
            return None if self.dies else json.dumps({"run_id": "r", "token_ids": [1], **self.reported})
        self.polls += 1
        begun = [phase for phase, start in self.phases.items() if start <= time.monotonic()]
        beat = {
            "run_id": "r",
            "build": self.build,
            "beat": self.dies or self.polls,
            "tokens": 0,
            **self.reported,
        }
        return json.dumps({**beat, "phase": begun[-1]}).encode() if begun else None

    def is_alive(self):
        return not self.dies

    def cause_of_death(self):
        return "It was killed by signal 6."

    def require_device(self):
        pass

    def stop(self):
        self.stopped = True


def followed(runner):
    return follow(runner, "r", TimeBudget(1800), frozen_after_s=180)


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
    assert set(result["gpu"].values()) == {None}


CLEAN = {"allocated_bytes": 9 << 30, "recommended_bytes": 8 << 30, "failed_buffers": 0, "first_error": None}
NO_MEMORY = "Insufficient Memory (00000008:kIOGPUCommandBufferCallbackErrorOutOfMemory)"
NO_SPACE = b"LLVM ERROR: IO failure on output stream: No space left on device"
HEAP = "allocateMTLBufferFromMTLHeap: offset 198400 + size 16384 exceeds heap total 212992"
ASSERTION = f"/{'long/' * 60}GPUMemrefOps.mm:687: failed assertion\n  'Failed to acquire the source buffer'"


def test_a_failure_that_only_the_log_shows_is_not_counted_as_none():
    log = f"Error: command buffer exited with error status.\n\t{NO_MEMORY}".encode()
    gpu = followed(Runner({"finished": 0}, log=log, gpu=CLEAN))["gpu"]
    assert gpu == CLEAN | {"failed_buffers": None, "first_error": NO_MEMORY}
    assert followed(Runner({"finished": 0}, gpu=CLEAN))["gpu"] == CLEAN


@pytest.mark.parametrize(
    ("log", "first_error", "quoted"),
    [
        (
            f"runner: a GPU command buffer failed: Lost\n{ASSERTION}",
            "Lost",
            "Lost Then: failed assertion 'Fail",
        ),
        (f"{HEAP}\n{ASSERTION}", None, "heap total 212992 Then: failed assertion 'Failed to acquire"),
        ("LLVM ERROR: cannot unwrap empty module", None, "MiB.\nLLVM ERROR: cannot unwrap"),
        ("uncaught exception of type std::bad_alloc", None, "bad_alloc"),
        ("nothing", None, "Its log shows no GPU error."),
    ],
)
def test_an_abort_is_told_with_what_led_to_it(log, first_error, quoted):
    with pytest.raises(NoResult) as caught:
        followed(Runner({"prefill": 0}, log=log.encode(), dies=True, gpu=CLEAN))
    assert quoted in str(caught.value) and "Metal had held 9216 of 8192 MiB" in str(caught.value)
    assert caught.value.gpu == CLEAN | {"failed_buffers": None, "first_error": first_error}


@pytest.mark.parametrize(
    "runner",
    [
        Runner({"loading": 0}, log=NO_SPACE, dies=True),
        Runner({"finished": 0}, log=NO_SPACE, status="refused"),
    ],
)
def test_a_full_device_is_no_verdict(runner):
    with pytest.raises(NotNow, match="ran out of storage"):
        followed(runner)


def test_a_bundle_with_fp32_logits_is_told_the_remedy():
    runner = Runner({"finished": 0}, status="refused", message="Only float16 logits supported, got float32")
    assert followed(runner)["message"].endswith("`dtype: fp16` in the model's `bundle`.")


def test_a_run_that_repaired_the_compile_cache_is_no_warm_run():
    with pytest.raises(NotNow, match="repaired"):
        followed(Runner({"finished": 0}, details={"compile_cache_repaired": True}))
