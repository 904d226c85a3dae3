import json
import shutil

import psutil
import pytest

from kvcliff.config.targets import LlamaCppTarget
from kvcliff.errors import EXIT_NOT_SET_UP
from support import smollm2, tiny
from support.gguf_files import write_gguf
from support.programs import REPOSITORY, needs_path


@pytest.fixture(scope="module")
def server():
    return str(needs_path(REPOSITORY / ".venvs/llama-cpp/bin/llama-server", "run `scripts/env llama-cpp`"))


@pytest.fixture(scope="module")
def bundle(tiny_llama, tmp_path_factory):
    """Its end-of-sequence token is the third that it says."""
    source = shutil.copytree(tiny_llama, tmp_path_factory.mktemp("gguf") / "source")
    config = json.loads((source / "config.json").read_text())
    ends = {"bos_token_id": 0, "eos_token_id": tiny.answer(tiny_llama)[2]}
    (source / "config.json").write_text(json.dumps(config | ends))
    return write_gguf(source, source.parent / "a bundle" / "tiny.gguf", "f16").parent


def target(server, **keys):
    return LlamaCppTarget(runner="llama-cpp", server=server, **keys)


def test_a_missing_server_is_not_set_up(runner):
    done = runner(target("./absent")).call("probe")
    assert done.returncode == EXIT_NOT_SET_UP
    assert "envs/llama-cpp.yaml" in done.stderr


def test_the_arguments_are_part_of_the_identity(runner, server):
    plain, other = (runner(target(server, args=args)).probe() for args in ("", "-ctk q8_0"))
    assert other.runtime == f"{plain.runtime} -ctk q8_0"
    assert plain.runtime.startswith("llama.cpp ") and not plain.compile_cache


@pytest.mark.parametrize("turns", [1, 3])
def test_it_reads_past_an_end_of_sequence_and_leaves_no_server(runner, server, bundle, tiny_llama, turns):
    result = runner(target(server)).run(bundle, capacity=300, tokens=12, turns=turns)
    assert result.token_ids == tiny.answer(tiny_llama)[:12]
    assert (result.bound_capacity, result.turns) == (512, turns)
    assert not [each for each in psutil.process_iter(["cmdline"]) if str(bundle) in str(each.info["cmdline"])]


def test_it_fills_the_cache_to_the_last_position(runner, server, bundle):
    assert len(runner(target(server)).run(bundle, capacity=256, tokens=252).token_ids) == 252


def test_the_capacity_is_observed_not_assumed(runner, server, bundle):
    assert runner(target(server, args="-c 256")).run(bundle, capacity=2048).bound_capacity == 256


def test_it_samples(runner, server, bundle, tiny_llama):
    assert runner(target(server)).run(bundle, temperature=3.0).token_ids != tiny.answer(tiny_llama)[:24]


def test_what_it_cannot_run(runner, server, bundle, tmp_path):
    llama = runner(target(server))
    assert "strategy: fixed" in llama.run(bundle, strategy="growing").message
    assert "it has 0" in llama.run(tmp_path).message
    assert llama.run(bundle, prompt_ids=[tiny.VOCABULARY]).status == "refused"
    (tmp_path / "cut.gguf").write_bytes(b"GGUF")
    done = llama.attempt(tmp_path)
    assert (done.returncode, done.stderr.splitlines()[-1].endswith("before it was ready.")) == (1, True)


@pytest.mark.slow
def test_smollm2_is_exact_in_f16_and_drifts_in_q8_0(study, server, tmp_path):
    source = smollm2.checkpoint()
    models = {
        kind: {
            "source": {"dir": str(source)},
            "bundle": {"dir": str(write_gguf(source, tmp_path / kind / "smollm2.gguf", kind).parent)},
            "precision": precision,
        }
        for kind, precision in (("f16", "fp16"), ("q8_0", "int8"))
    }
    cell = {"target": "llama", "prompt": "capital", "capacity": 300, "tokens": 256}
    long = {"model": "q8_0", "prompt": "long", "capacity": 2048, "tokens": 1024}
    study.write(
        {
            "models": models,
            "prompts": {"capital": {"text": "The capital of France is"}, "long": {"builtin": "long"}},
            "targets": {"llama": {"runner": "llama-cpp", "server": server}},
            "matrix": [cell | {"model": list(models)}, cell | long],
        }
    )
    study.snakemake()
    (f16,), (q8_0,) = (study.rows(model=kind, prompt="capital") for kind in models)
    assert (f16["verdict"], f16["tokens_read"], f16["bound_capacity"]) == ("exact", "256", "512")
    assert q8_0["verdict"] == "drift" and int(q8_0["first_divergence"]) < 100
    assert study.verdicts(prompt="long") == {2048: "exact"}
