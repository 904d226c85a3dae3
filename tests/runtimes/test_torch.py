import shutil
import sys

import pytest

from kvcliff.config.targets import TorchTarget
from kvcliff.errors import EXIT_NOT_SET_UP, NotSetUp
from kvcliff.runners import torch as torch_runner
from support import tiny

CPU = {"dtype": "fp32", "device": "cpu"}


def test_the_probe_tells_dtypes_apart_without_importing_torch(runner, monkeypatch):
    fp32, bf16 = (runner(TorchTarget(runner="torch", dtype=dtype)) for dtype in ("fp32", "bf16"))
    assert fp32.probe().compiler != bf16.probe().compiler
    assert not fp32.probe().compile_cache
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = {line.rpartition("|")[2].strip() for line in fp32.call("probe").stderr.splitlines()}
    assert "json" in imported and "torch" not in imported


@pytest.mark.skipif(sys.platform == "darwin", reason="a Mac has mps")
def test_a_device_that_is_not_here_is_not_set_up(runner, tiny_llama, request_for):
    done = runner(TorchTarget(runner="torch", device="mps")).call("probe")
    assert (done.returncode, done.stderr) == (
        EXIT_NOT_SET_UP,
        "`device: mps` needs a Mac with Apple silicon.\n",
    )
    with pytest.raises(NotSetUp, match="cannot use `device: gpu`"):
        torch_runner.run(CPU | {"device": "gpu"}, request_for(tiny_llama))


@pytest.mark.parametrize(
    ("changes", "growths"),
    [
        ({"capacity": 68}, []),
        ({"capacity": 300, "strategy": "growing", "ballast_mib": 3}, []),
        ({"capacity": 1024, "turns": 3}, []),
        ({"capacity": 1024, "turns": 2, "strategy": "growing"}, [{"from": 256, "to": 1024, "live": 35}]),
    ],
)
def test_it_binds_the_capacity_and_gives_the_tokens_of_generate(tiny_llama, request_for, changes, growths):
    result = torch_runner.run(CPU, request_for(tiny_llama, tokens=64, **changes))
    assert result["token_ids"] == tiny.answer(tiny_llama)
    assert (result["bound_capacity"], result["turns"]) == (changes["capacity"], changes.get("turns", 1))
    assert result["details"] == {"growths": growths, "ballast_mib": changes.get("ballast_mib", 0)}


def test_samples_differ_from_run_to_run(tiny_llama, request_for):
    one, other = (
        torch_runner.run(CPU, request_for(tiny_llama, temperature=2.0))["token_ids"] for _ in range(2)
    )
    assert one != other


def test_what_it_cannot_run_is_refused(tiny_llama, request_for, tmp_path):
    assert "Leave out the model's `bundle`" in torch_runner.run(CPU, request_for(tmp_path))["message"]
    assert "do not fit" in torch_runner.run(CPU, request_for(tiny_llama, capacity=27))["message"]
    shutil.copy(tiny_llama / "config.json", tmp_path)
    assert torch_runner.run(CPU, request_for(tmp_path))["status"] == "refused"


@pytest.mark.slow
def test_through_snakemake_and_a_new_policy_costs_no_run(study, tiny_llama):
    cell = {"model": "tiny", "prompt": "p", "capacity": 512, "tokens": 200}
    config = {
        "models": {"tiny": {"source": {"dir": str(tiny_llama)}, "precision": "fp32"}},
        "prompts": {"p": {"text": tiny.WORDS}},
        "targets": {
            "fp32": {"runner": "torch"},
            "bf16": {"runner": "torch", "dtype": "bf16", "reference": "fp32"},
        },
        "matrix": [cell | {"target": ["fp32", "bf16"]}, cell | {"target": "fp32", "temperature": 0.7}],
    }
    study.write(config)
    assert "near tie" in study.snakemake().output
    assert [row["verdict"] for row in study.rows(target="fp32")] == ["exact", "plausible"]
    (rounded,) = study.rows(target="bf16")
    assert rounded["verdict"] == "corrupt"  # the config declares that no rounding is healthy
    assert rounded["reference_agreement"] == f"{rounded['first_divergence']}/200"

    ledger = study.ledger()
    study.write(config | {"judge": {"fp32": {"noise_gap": 20, "max_gap": 20, "window_gap": 200}}})
    study.snakemake()
    assert study.verdicts(target="bf16") == {512: "drift"}
    assert study.ledger() == ledger
