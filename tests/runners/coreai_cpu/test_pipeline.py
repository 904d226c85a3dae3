"""Core AI through the real snakemake, with a probe model."""

import pytest

from support.coreai_bundles import b2_python

pytestmark = pytest.mark.slow

PROBE = {"source": {"probe": {"layers": 2}}, "bundle": {"export": "coreai"}, "precision": "fp32"}
CELL = {"model": "probe", "target": "cpu", "prompt": "hello", "tokens": 8}


def config(models, targets, *blocks):
    return {
        "models": {"probe": PROBE, **models},
        "prompts": {"hello": {"text": "Hello"}},
        "targets": {name: {"runner": "coreai-cpu", **keys} for name, keys in targets.items()},
        "matrix": [CELL | block for block in blocks],
    }


def test_a_new_compiler_runs_that_targets_cells_again_and_the_old_rows_stay(study):
    cells = {"target": ["cpu", "other"], "capacity": [1024, 2048]}
    on_b2 = config({}, {"cpu": {"python": b2_python()}, "other": {}}, cells)
    study.write(on_b2)
    study.snakemake()
    before = study.ledger()
    assert len(study.records()) == 4

    study.write(config({}, {"cpu": {}, "other": {}}, cells))
    assert "coreai-core 1.0.0b2 -> coreai-core 1.0.0b3" in " ".join(study.kvcliff("plan").output.split())
    study.snakemake()
    assert before.items() <= study.ledger().items()
    assert len(study.records()) == 6
    rows = [(row["target"], row["compiler"][-2:], row["current"], row["verdict"]) for row in study.rows()]
    assert sorted(rows) == [
        *[("cpu", "b2", "false", "exact")] * 2,
        *[("cpu", "b3", "true", "exact")] * 2,
        *[("other", "b3", "true", "exact")] * 2,
    ]

    study.write(on_b2)
    study.snakemake()
    assert len(study.records()) == 6
    assert {row["compiler"] for row in study.rows(target="cpu", current="true")} == {"coreai-core 1.0.0b2"}


def test_strategies_turns_the_control_and_variants_stand_in_one_table(study):
    def variant(precision, **options):
        return {"variant_of": "probe", "bundle": {"export": "coreai", **options}, "precision": precision}

    variants = {
        "fixed-length": variant("fp32", fixed_capacity=2048),
        "as-reported": variant("int8", dtype="fp16", weights="int8", min_capacity=2048, max_capacity=4096),
    }
    blocks = [
        {"capacity": 4096, "strategy": ["growing", "fixed"], "turns": [1, 2]},
        {"capacity": 256, "target": "control"},
        {"capacity": [1024, 2048], "model": list(variants)},
    ]
    study.write(config(variants, {"cpu": {}, "control": {"fault": "scrambled-cache"}}, *blocks))
    study.snakemake()

    rows = study.rows(model="probe", target="cpu")
    assert [(row["verdict"], row["evidence"], row["bound_capacity"]) for row in rows] == [
        ("exact", "measured", "4096")
    ] * 4
    assert [(row["verdict"], row["evidence"]) for row in study.rows(target="control")] == [
        ("corrupt", "planted")
    ]
    assert study.verdicts(model="fixed-length", variant_of="probe") == {1024: "refused", 2048: "exact"}
    assert study.verdicts(model="as-reported", variant_of="probe") == {1024: "exact", 2048: "exact"}
