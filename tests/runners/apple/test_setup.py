import json
import os
import pty
import subprocess

import pytest

from kvcliff.config.targets import IosTarget
from kvcliff.core.records import Settings
from kvcliff.runners.commands import runner_command
from support.apple_rig import OTHER_PHONE, PHONE, TEAM

pytestmark = pytest.mark.slow


def findings(study):
    return {each["name"]: each for each in json.loads(study.kvcliff("doctor", "--json").stdout)["targets"]}


def test_setup_builds_a_release_app_that_can_hold_a_large_model(phone, study):
    (spec,) = phone.folder.glob("data/kvcliff/ios/*/work/project.json")
    app = json.loads(spec.read_text())["targets"]["KVCliff"]
    assert app["entitlements"]["properties"] == {"com.apple.developer.kernel.increased-memory-limit": True}
    assert "UIApplicationSceneManifest" in app["info"]["properties"]
    assert app["settings"]["base"]["DEVELOPMENT_TEAM"] == TEAM
    assert (spec.parent / "App/SceneDelegate.swift").exists()
    destination = f"platform=iOS,id={PHONE['hardware']['udid']}"
    assert len(phone.calls(f"-configuration Release -sdk iphoneos -destination {destination}")) == 1
    assert findings(study)["iphone"]["status"] == "ready"


def test_setup_asks_for_the_phone_and_the_team_once(rig, study):
    rig.set(phones=[PHONE, OTHER_PHONE])
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"9\n2\n{TEAM.lower()}\n".encode())
    setup = study.start("kvcliff", "setup", "ios", stdin=terminal, stdout=subprocess.PIPE)
    shown = setup.communicate()[0]
    os.close(keyboard)
    os.close(terminal)
    assert setup.returncode == 0 and "2. Bench phone two (iPhone 18 Pro, iOS 27.0)" in shown
    assert "installed on the iPhone 18 Pro" in study.kvcliff("setup", "ios").stdout

    rig.set(phones=[PHONE])
    assert "not connected" in findings(study)["iphone"]["next"][0], (
        "it never moves to another phone by itself"
    )


def test_labels_tie_targets_to_phones_without_an_id_in_the_config(rig, study):
    rig.set(phones=[PHONE, OTHER_PHONE])
    study.write(rig.config({"a": rig.target(device="desk"), "b": rig.target(device="iPhone19,1")}))
    assert "--target" in study.kvcliff("setup", "ios", "--device", "Bench phone one", ok=False).stderr
    study.kvcliff("setup", "ios", "--team", TEAM, "--target", "a", "--device", "Bench phone one")
    assert {name: (each["status"], each["device"]) for name, each in findings(study).items()} == {
        "a": ("ready", "iPhone 17 Pro (iPhone18,1)"),
        "b": ("ready", "iPhone 18 Pro (iPhone19,1)"),
    }


def test_a_branch_is_fetched_anew_and_the_identity_names_the_commit_that_was_built(rig, study):
    study.write(rig.config({"mac": rig.target("macos", revision="main")}))
    study.kvcliff("setup", "macos")
    before = rig.git("rev-parse", "main")[:12]
    rig.commit_runtime("fix")
    assert findings(study)["mac"]["runtime"] == f"coreai-models main ({before})"
    study.kvcliff("setup", "macos")
    assert findings(study)["mac"]["runtime"] == f"coreai-models main ({rig.git('rev-parse', 'main')[:12]})"


def test_an_app_id_is_remembered_and_the_runtimes_dependencies_are_pinned(rig, study):
    pin = {"identity": "swift-transformers", "state": {"revision": "0123456789abcdef", "version": "1.1.0"}}
    (rig.runtime / "Package.resolved").write_text(json.dumps({"pins": [pin], "version": 3}))
    rig.commit_runtime("pinned")
    target = rig.target(revision="pinned")
    study.write(rig.config({"iphone": target}))
    study.kvcliff("setup", "ios", "--team", TEAM, "--app-id", "com.example.bench")
    study.kvcliff("setup", "ios")
    (app,) = rig.devicectl("info", "apps")["apps"]
    probe = json.loads(study.run(*runner_command("iphone", IosTarget(**target)), "probe").stdout)
    assert app["bundleIdentifier"] == "com.example.bench" and "com.example.bench" in probe["private"]
    assert probe["facts"] == {"Swift package swift-transformers": "1.1.0 (0123456789ab)"}
    declared_otherwise = {"capacity", "tokens", "fill", "options"}
    assert set(probe["settings"]) == set(Settings.model_fields) - declared_otherwise


def test_a_failed_build_says_why_and_leaves_the_last_one_in_use(phone, study):
    phone.set(build_error='error: No Account for Team "A1B2C3D4E5".')
    said = study.kvcliff("setup", "ios", ok=False).stderr
    assert "error: No Account" in said and "Xcode > Settings > Accounts" in said and "build.log" in said
    assert findings(study)["iphone"]["status"] == "ready"


def test_a_runner_from_another_version_of_kvcliff_is_not_used(phone, study):
    (saved,) = phone.folder.glob("data/kvcliff/ios/*/build.json")
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"runner": "0"}))
    found = findings(study)["iphone"]
    assert found["status"] == "not-now" and "Run `kvcliff setup ios`" in found["next"][0]


@pytest.mark.parametrize(
    ("state", "revision", "arguments", "said"),
    [
        ({}, "main", [], "Pass `--team ID`"),
        ({}, "main", ["--team", "My Team"], "is no team id"),
        ({}, "main", ["--team", TEAM, "--app-id", "my app"], "is no app id"),
        ({}, "main", ["--target", "ihpone"], "iphone"),
        (
            {},
            "0.9",
            ["--team", TEAM],
            "has no revision '0.9'. Its last tags: v0.2.1-zoo, 0.2.9-zoo, 0.2.0-zoo.",
        ),
        ({"phones": [PHONE, OTHER_PHONE]}, "main", ["--team", TEAM], "Pass its name or UDID as `--device`"),
        ({"phones": []}, "main", ["--team", TEAM], "Plug it in"),
    ],
)
def test_what_is_missing_is_said_before_anything_is_built(tools, study, state, revision, arguments, said):
    tools.set(**state)
    study.write(tools.config({"iphone": tools.target(revision=revision)}))
    assert said in study.kvcliff("setup", "ios", *arguments, ok=False).stderr
    assert not tools.calls("xcodegen")
