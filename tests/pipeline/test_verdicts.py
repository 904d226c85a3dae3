"""Every ending of a run, from the runner to the table, through the real snakemake."""

import json

import pytest
from support import tiny
from support.study import replay_config


@pytest.mark.slow
def test_each_ending_gets_its_verdict(study, tiny_llama):
    right = tiny.answer(tiny_llama)
    endings = {
        100: ("exact", {}),
        101: ("corrupt", {"corrupt": True}),
        102: ("truncated", {"result": {"token_ids": right[:5]}}),
        103: ("truncated", {"result": {"token_ids": []}}),
        104: ("capped", {"result": {"bound_capacity": 64}}),
        105: ("refused", {"result": {"status": "refused", "token_ids": [], "message": "too large"}}),
        106: ("crashed", {"exit": 3}),
        107: ("crashed", {"signal": 9}),
        108: ("crashed", {"result_text": ""}),
        109: ("crashed", {"result": {"run_id": "an earlier run"}}),
        110: ("crashed", {"result_text": "{not json"}),
        111: ("crashed", {"result": {"token_ids": [1.5, True]}}),
        112: ("crashed", {"result": {"protocol": 2}}),
        113: ("hung", {"exit": 124}),
        114: ("plausible", {"result": {"bound_capacity": None}}),
        115: ("corrupt", {"result": {"token_ids": [-1, 10**12] * 8}}),
        116: ("corrupt", {"result": {"token_ids": right[:16] + [7] * 16}}),
    }
    phone = study.device(at={capacity: state for capacity, (_, state) in endings.items()})
    config = replay_config(tiny_llama, {"phone": phone}, oracle="computed", capacity=list(endings))
    config["prompts"]["p"] = {"text": tiny.WORDS}
    study.write(config)

    done = study.snakemake()

    assert study.verdicts() == {capacity: verdict for capacity, (verdict, _) in endings.items()}
    assert "signal 9" in study.rows(capacity=107)[0]["reason"]
    assert "too large" in study.rows(capacity=105)[0]["reason"]
    assert study.rows(capacity=101)[0]["first_divergence"] == "0"
    assert {row["evidence"] for row in study.rows()} == {"measured"}
    assert done.stdout.splitlines()[-1].startswith("Written to results/")
    as_json = json.loads((study.root / "results/verdicts.json").read_text())["rows"]
    assert [row["verdict"] for row in as_json] == [row["verdict"] for row in study.rows()]
    assert json.loads((study.root / "results/metrics.json").read_text())["measured"]["crashed"] == 7
