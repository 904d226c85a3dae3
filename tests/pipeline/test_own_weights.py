"""A 4-bit GGUF on the real llama-server, through the commands."""

import json
import shutil

import pytest

from kvcliff.models.forms.gguf_file import write_gguf
from support import families
from support.programs import REPOSITORY, needs_path

pytestmark = pytest.mark.slow

PROMPTS = {f"p{seed}": {"ids": families.random_ids(12, seed)} for seed in range(7)}
SHAPE = {"hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.15}
Q4_CACHE = "cache_type_k=q4_0"


@pytest.fixture
def config(tmp_path):
    server = needs_path(REPOSITORY / ".venvs/llama-cpp/bin/llama-server", "run `scripts/env llama-cpp`")
    families.build("llama", **SHAPE).save_pretrained(tmp_path / "source")
    write_gguf(tmp_path / "source", tmp_path / "bundle" / "model.gguf", "q4_0")
    model = {"source": {"dir": str(tmp_path / "source")}, "bundle": {"dir": str(tmp_path / "bundle")}}
    target = {"runner": "llama-cpp", "server": str(server)}
    return {
        "models": {"m": model | {"precision": "int4"}},
        "prompts": PROMPTS,
        "targets": {"good": target, "flag": target | {"args": "--rope-freq-base 5000"}},
        "matrix": [
            {"model": "m", "target": ["good", "flag"], "prompt": "p0", "capacity": [256, 512], "tokens": 48}
        ],
    }


def rows(study, **having):
    table = json.loads((study.root / "results/verdicts.json").read_text())["rows"]
    return [row for row in table if having.items() <= row.items()]


def verdicts(study, **having):
    return {row["verdict"] for row in rows(study, **having)}


def test_a_flag_that_the_source_excuses_is_caught_with_no_new_run(study, config):
    study.write(config | {"models": {"m": config["models"]["m"] | {"yardstick": "source"}}})
    study.measure()
    assert verdicts(study) == {"drift"}
    runs = [row["run_ids"] for row in rows(study)]

    study.write(config)
    study.snakemake()
    assert [row["run_ids"] for row in rows(study)] == runs
    assert (verdicts(study, target="good"), verdicts(study, target="flag")) == ({"drift"}, {"corrupt"})
    assert all(row["own_mean_gap"] < row["mean_gap"] / 10 for row in rows(study, target="good"))
    assert "Oracle" not in study.measure().stderr

    config["targets"]["flag"]["limits"] = {"max_gap": 30}
    study.write(config)
    study.measure()
    assert verdicts(study, target="flag") == {"drift"}
    study.kvcliff("archive", "--output", "all.zip")
    assert "`limits` of their own: flag" in study.kvcliff("verify", "all.zip").stdout


def test_diff_tells_a_lossy_cache_from_the_default(study, config):
    block = {"model": "m", "target": "good", "prompt": list(PROMPTS), "capacity": 256, "tokens": 96}
    study.write(config | {"matrix": block | {"options": {"cache_type_k": [None, "q4_0"]}}})
    study.measure()
    assert all(row["proves_health"] for row in rows(study, options="{}"))
    assert not any(row["proves_health"] for row in rows(study) if row["options"] != "{}")
    worse = json.loads(study.kvcliff("diff", "default", Q4_CACHE, "--json", ok=False).stdout)["compared"][0]
    assert (worse["accuracy"]["verdict"], worse["accuracy"]["yardstick"]) == ("worse", "own")
    assert "Accuracy: better" in study.kvcliff("diff", Q4_CACHE, "default").stdout


def test_a_bundle_of_another_model_is_named(study, config, tmp_path):
    shutil.rmtree(tmp_path / "source")
    families.build("llama", **SHAPE | {"initializer_range": 0.1}).save_pretrained(tmp_path / "source")
    config["matrix"][0]["target"] = "good"
    study.write(config)
    assert "For model 'm', the bundle does not match its source" in study.measure().stdout
    assert not any(row["proves_health"] for row in rows(study))
