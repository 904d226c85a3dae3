import json
from pathlib import Path

import pytest

from support.programs import REPOSITORY, needs_path
from support.study import replay_config


@pytest.mark.slow
def test_a_looped_model_with_its_own_code_on_transformers_4(study, tmp_path):
    python = needs_path(REPOSITORY / ".venvs/transformers4/bin/python", "run `scripts/env transformers4`")
    study.env["HF_MODULES_CACHE"] = str(tmp_path / "modules")
    folder = tmp_path / "looped"
    plain = json.loads(
        study.run(python, "-B", Path(__file__).with_name("looped") / "write.py", folder).stdout
    )
    assert plain["version"].startswith("4.")

    phone = study.device(at={"2048": {"corrupt": True}})
    config = replay_config(folder, {"phone": phone}, oracle="weights", tokens=40)
    config["models"]["tiny"] |= {"python": str(python), "trust_remote_code": True}
    study.write(config)
    study.snakemake()
    assert study.verdicts() == {1024: "exact", 2048: "corrupt"}
    (stored,) = (study.root / "results" / "oracle").rglob("reference-*.json")
    reference = json.loads(stored.read_text())
    assert reference["token_ids"] == plain["ids"][:24]
    assert reference["margins"] == pytest.approx(plain["margins"][:24], abs=2e-4)
