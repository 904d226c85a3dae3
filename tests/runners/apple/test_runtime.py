"""The runtime's revision, its guard and its build, with no device."""

import json

import pytest

from kvcliff._util.hashing import key_of
from kvcliff.config.load import load_targets
from kvcliff.core.errors import KvcliffError, NotSetUp
from kvcliff.core.project import Project
from kvcliff.runners.apple.building import explain_failure
from kvcliff.runners.apple.builds import BuiltRunner, build_folder, load_build, save_build
from kvcliff.runners.apple.program import build_advice, runner_identity
from kvcliff.runners.apple.runtime import RuntimeSource, guard_cap, lift_guard, sampling_warning
from kvcliff.runners.commands import runner_command
from support.apple_rig import GUARD

FORK = "https://github.com/john-rocky/coreai-models"


@pytest.fixture
def options(study):
    """What the runner is handed for a target with these further keys."""

    def options(keys=""):
        study.write(f"targets:\n  t: {{runner: ios, {keys}}}")
        target = load_targets(Project(study.root))["t"]
        if isinstance(target, KvcliffError):
            raise target
        return json.loads(runner_command("t", target)[-1])

    return options


@pytest.mark.parametrize(("word", "guard"), [("off", False), ("Off", False), ("false", False), ("on", True)])
def test_the_guard_is_switched_as_people_type_it(options, word, guard):
    assert RuntimeSource.of(options(f"runtime: {{guard: {word}}}")) == RuntimeSource(FORK, "0.2.9-zoo", guard)


@pytest.mark.parametrize(
    ("keys", "said"),
    [("runtime: {guard: of}", "guard"), ("env: {A B: 1}", "no name"), ("env: {KVCLIFF_RUN_ID: 1}", "itself")],
)
def test_a_mistyped_key_is_refused(options, keys, said):
    with pytest.raises(KvcliffError, match=said):
        options(keys)


def test_a_runner_of_the_first_release_keeps_its_identity_until_the_next_setup(options, tools, monkeypatch):
    for name in ("PATH", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, tools.env[name])
    runtime = "john-rocky/coreai-models 0.2.0-zoo (0123456789ab)"
    saved = {"stamp": "1", "product": ".", "runtime": runtime, "xcode": "X", "runner": "1", "stand_in": False}
    folder = tools.folder / "data/kvcliff/ios" / key_of([FORK, "0.2.0-zoo"])
    folder.mkdir(parents=True)
    (folder / "build.json").write_text(json.dumps(saved))

    for keys in ("", "runtime: {revision: 0.2.0-zoo}"):
        identity = runner_identity(options(keys), load_build(options(keys)))
        assert (identity["runtime"], identity["runner"], identity["facts"]) == (runtime, "1", {})
    advice = " ".join(build_advice(options()))
    assert "does not report `gpu`" in advice and "guard: off" in advice and "garble sampled" in advice
    for keys in ("runtime: {revision: 0.2.9-zoo}", "runtime: {guard: off}"):
        with pytest.raises(NotSetUp):
            load_build(options(keys))
    save_build(options(), BuiltRunner(**saved | {"runtime": "new"}))
    assert load_build(options()).runtime == "new"
    assert build_folder(options()) != build_folder(options("runtime: {guard: off}"))


def test_variables_are_in_the_identity_by_name_alone(options):
    build = BuiltRunner("1", ".", "r", "X", "1", stand_in=False)
    runtimes = [
        runner_identity(options(keys), build)["runtime"] for keys in ("", "env: {A: hush}", "env: {A: 2}")
    ]
    assert len(set(runtimes)) == 3 and runtimes[0] == "r"
    assert runtimes[1].startswith("r, env A (") and "hush" not in runtimes[1]


@pytest.mark.parametrize(
    "source",
    [
        GUARD,
        "        let iosDynamicKVCapacityCap = 1024\n        use(iosDynamicKVCapacityCap)\n",
        "// let iosDynamicKVCapacityCap = 1\nstatic let iosDynamicKVCapacityCap: Int = 1_024  // why\n",
    ],
)
def test_lifting_the_guard_changes_one_line(tmp_path, source):
    (tmp_path / "Engine.swift").write_text(source)
    assert guard_cap(tmp_path) == 1024
    lift_guard(tmp_path, "r")
    assert guard_cap(tmp_path) == 1 << 30
    pairs = zip(source.splitlines(), (tmp_path / "Engine.swift").read_text().splitlines(), strict=True)
    assert sum(old != new for old, new in pairs) == 1


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("let iosKVCap = 1024\n", "nothing to lift"),
        (GUARD * 2, "source has changed"),
        ("let iosDynamicKVCapacityCap = 1024 * scale\n", "source has changed"),
        ("var iosDynamicKVCapacityCap: Int { 1024 }\n", "source has changed"),
    ],
)
def test_a_guard_in_another_form_stops_setup(tmp_path, source, said):
    (tmp_path / "Engine.swift").write_text(source)
    with pytest.raises(KvcliffError, match=said):
        lift_guard(tmp_path, "r")
    assert (tmp_path / "Engine.swift").read_text() == source


def test_only_tags_from_before_the_sampling_fix_are_warned_of():
    tags = ["v0.1.1-zoo", "0.2.2-zoo", "0.2.3-zoo", "0.2.10-zoo", "main"]
    assert [bool(sampling_warning(f"a/b {tag} (0123)")) for tag in tags] == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("error", "said"),
    [
        ("/w/coreai-models/Model.swift:51:9: error: extraneous argument label 'capabilities:'", "beta 5"),
        (
            "/w/coreai-models/Model.swift:6:8: error: Unable to resolve module dependency: 'CoreAI'",
            "no Core AI",
        ),
        ("/w/coreai-models/Model.swift:7:1: error: expected declaration", "runtime's own source"),
        ("/w/Runner/Sources/CoreAIAdapter/A.swift:7:1: error: no member", "kvcliff's own"),
        ("error: No Accounts: Add a new account in Accounts settings", "KVCliff.xcodeproj in Xcode"),
        ('error: Profile "*" doesn\'t include the Increased Memory Limit capability', "--app-id"),
        ("LLVM ERROR: IO failure on output stream: No space left on device", "disk is full"),
    ],
)
def test_a_failed_build_names_its_cause(tmp_path, error, said):
    (tmp_path / "build.log").write_text(f"warning: LanguageModelCapabilities is deprecated\n{error}\n")
    explained = explain_failure(tmp_path / "build.log")
    assert error in explained and said in explained
