"""studies/fp16-attention: a real fault of the real runtime, found, attributed and corrected."""

import json
import shutil

import pytest

from support.programs import REPOSITORY
from support.study import Study


@pytest.mark.slow
def test_the_fault_follows_the_filled_length_and_fp32_attention_corrects_it(tmp_path):
    study = Study(tmp_path / "fp16 attention")
    outputs = shutil.ignore_patterns("results", ".kvcliff", ".snakemake")
    shutil.copytree(REPOSITORY / "studies/fp16-attention", study.root, ignore=outputs)
    diagnosis = json.loads(study.run("./run", "--json").stdout)

    assert {row["evidence"] for row in study.rows()} == {"measured"}
    faulty = {int(row["fill"]): row["verdict"] for row in study.rows(model="fp16", current="true")}
    assert faulty == {0: "exact", 512: "exact", 832: "corrupt", 1024: "exact", 1500: "corrupt"}

    causes = {cause["name"]: cause["status"] for cause in diagnosis["causes"]}
    assert [name for name, status in causes.items() if status == "supported"] == ["filled-length"]
    assert causes["sequence-dimension"] == causes["state-size"] == "excluded"
    assert (diagnosis["axis"], diagnosis["evidence"], diagnosis["monotone"]) == ("fill", "measured", False)
    assert 512 < diagnosis["first_bad"] == diagnosis["last_good"] + 1 <= 832

    corrected = study.rows(model="fp32-attention")
    assert [(row["verdict"], row["variant_of"]) for row in corrected] == [("exact", "fp16")] * 6
    assert max(int(row["prompt_tokens"]) + int(row["tokens_read"]) for row in corrected) == 4096
