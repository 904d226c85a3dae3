"""Naming a GGUF model: one file, one of several, or a split one."""

import pytest

from kvcliff._util.files import listing
from kvcliff._util.hashing import key_of
from kvcliff.config.models import Location
from kvcliff.core.errors import KvcliffError
from kvcliff.models.pins.fetch import fetch
from kvcliff.models.pins.gguf import model_to_load
from kvcliff.models.pins.resolve import resolve
from support.hub_server import REPO
from support.programs import REPOSITORY, needs_path
from support.study import replay_config

SHARDS = [f"m-0000{number}-of-00003.gguf" for number in (1, 2, 3)]


def write(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_text(name)


def loaded(project, **location):
    origin = resolve(project, Location(**location), "bundle", online=True)
    folder, manifest = fetch(project, origin)
    assert {name: (folder / name).read_text() for name in listing(folder)} == {n: n for n in manifest.files}
    return origin.id, list(manifest.files)


def test_a_file_is_the_same_bundle_as_a_folder_that_holds_only_it(project):
    write(project.root, ["a.gguf", "b.gguf"])
    write(project.root / "alone", ["a.gguf"])
    before = loaded(project, dir="a.gguf")
    assert before == loaded(project, dir="alone")
    (project.root / "a.gguf").write_text("rebuilt")
    assert resolve(project, Location(dir="a.gguf"), "bundle", online=True).id != before[0]


@pytest.mark.parametrize("named", SHARDS[:2])
def test_a_shard_stands_for_the_whole_model(project, near_hub, named):
    names = [*SHARDS, "other-00001-of-00002.gguf"]
    write(project.root / "q8", names)
    commit = near_hub.push({f"q8/{name}": name.encode() for name in names})
    assert loaded(project, dir=f"q8/{named}")[1] == SHARDS
    bundle_id, files = loaded(project, repo=REPO, path=f"q8/{named}")
    assert files == SHARDS
    assert bundle_id != key_of(["bundle", REPO, commit, f"q8/{named}"]), "the id of that shard alone"
    for location in ({"dir": f"q8/{names[-1]}"}, {"repo": REPO, "path": f"q8/{names[-1]}"}):
        with pytest.raises(KvcliffError, match=r"lacks .*other-00002-of-00002\.gguf"):
            loaded(project, **location)


def test_a_file_that_is_not_split_keeps_its_id(project, near_hub):
    commit = near_hub.push({"a.gguf": b"a.gguf", "b.gguf": b"b.gguf"})
    assert loaded(project, repo=REPO, path="a.gguf") == (
        key_of(["bundle", REPO, commit, "a.gguf"]),
        ["a.gguf"],
    )


def test_shards_and_a_projector_are_one_model():
    assert model_to_load([*reversed(SHARDS), "mmproj-f16.gguf", "README.md"], "it") == SHARDS[0]


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (["a.gguf", "b.gguf", "c.gguf"], "it has 3 (a.gguf, b.gguf, c.gguf)"),
        (SHARDS[:2], f"lacks {SHARDS[2]}"),
    ],
)
def test_plan_refuses_what_llama_cpp_could_not_load(study, tiny_llama, names, said):
    server = needs_path(REPOSITORY / ".venvs/llama-cpp/bin/llama-server", "run `scripts/env llama-cpp`")
    write(study.root / "ggufs", names)
    config = replay_config(tiny_llama, {"llama": {"runner": "llama-cpp", "server": str(server)}})
    config["models"]["tiny"]["bundle"] = {"dir": "ggufs"}
    study.write(config)
    assert said in study.kvcliff("plan", ok=False).stderr
