import json

import pytest

from support.apple_rig import MAC, TEAM

pytestmark = pytest.mark.slow


@pytest.fixture
def mac(rig, study):
    study.write(rig.config({"mac": rig.target("macos")}))
    study.kvcliff("setup", "macos")
    return rig


def test_a_mac_runs_its_cells_and_a_new_xcode_needs_a_new_runner(mac, study):
    study.write(mac.config({"mac": mac.target("macos")}, capacity=4096, strategy="growing"))
    study.snakemake()
    columns = ("verdict", "os_build", "device_model", "compiler", "runner")
    assert [tuple(row[name] for name in columns) for row in study.rows()] == [
        ("exact", "26A5353q", "Apple M4 Max", "Xcode 27.0 (27A5194q)", "1")
    ]
    assert not any(private.encode() in b"".join(study.ledger().values()) for private in MAC.values())

    mac.set(xcode="27B1")
    assert "Run `kvcliff setup macos`" in study.snakemake(ok=False).output
    study.kvcliff("setup", "macos")
    study.snakemake()
    assert [row["compiler"] for row in study.rows(current="true", verdict="exact")] == ["Xcode 27.0 (27B1)"]


def test_a_killed_runner_is_a_crash_with_its_log(mac, study):
    mac.set_mac_engine(mishap="kill")
    study.write(mac.config({"mac": mac.target("macos", env={"MTL_DEBUG_LAYER": 1})}))
    study.snakemake(ok=None)
    (record,) = study.records()
    assert record["status"] == "crashed"
    assert "killed by signal 9" in record["message"] and "OutOfMemory" in record["message"]
    assert b"Metal API Validation Enabled" in b"".join(study.ledger().values())


def test_an_asset_compiled_for_ios_runs_on_the_phone_and_never_on_the_mac(mac, study):
    config = mac.config({"mac": mac.target("macos"), "iphone": mac.target()})
    config["models"]["m"]["bundle"]["aot"] = {"architecture": "h18p"}
    study.write(config)
    study.kvcliff("setup", "ios", "--team", TEAM)
    study.snakemake(ok=None)
    assert {row["target"]: row["verdict"] for row in study.rows()} == {"mac": "refused", "iphone": "exact"}
    assert not (mac.folder / "mac-home/Library").exists(), "the engine never started on the Mac"
    (metadata,) = mac.folder.glob("container/Documents/bundle-*/metadata.json")
    assert json.loads(metadata.read_text())["assets"]["main"] == "m.h18p.aimodelc"
