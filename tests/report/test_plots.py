import json

import pytest

from kvcliff._util.files import write_atomic
from kvcliff.report import plots
from support.tables import run, table_of


@pytest.mark.slow
def test_dvc_draws_them_with_the_evidence_apart(study, tmp_path):
    claim = {"model": "</script>", "capacity": 4096, "verdict": "corrupt", "tokens_per_s": 60}
    table = table_of(tmp_path, [run("exact", 1024), run("capped", 2048)], waiting=[512], reported=[claim])
    for name, text in plots.render(table).items():
        write_atomic(study.root / "results" / "plots" / name, text)
    study.track()
    answer = json.loads(study.dvc("plots", "show", "--json").stdout)
    assert not answer.get("errors")
    speed, verdicts = (
        answer["data"][f"results/plots/{name}.json"][0]["content"] for name in ("speed", "verdicts")
    )
    assert [
        (each["evidence"], each["capacity"], each["tokens_per_s"], each["ceiling_tokens_per_s"])
        for each in speed["data"]["values"]
    ] == [("measured", 1024, 5, 10), ("measured", 64, 5, 10), ("reported", 4096, 60, None)]
    assert [(each["capacity"], each["verdict"]) for each in verdicts["data"]["values"]] == [
        (1024, "exact"),
        (2048, "capped"),
        (4096, "corrupt"),
    ]
    assert speed["spec"]["layer"][0]["encoding"]["shape"]["field"] == "evidence"
    assert "<" not in json.dumps([speed, verdicts])  # no anchor is left, and no name can end DVC's script
