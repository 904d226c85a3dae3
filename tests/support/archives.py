"""A study worth archiving, and ways to tamper with its archive."""

import hashlib
import zipfile

import yaml

from support.study import Study, replay_config

PRIVATE = {
    "device": "unit-77f3c9",  # it has no shape that a pattern could find
    "udid": "00008150-001A2B3C4D5E6F70",
    "serial": "F2LXK9ZZQ6L4",
    "name": "Quillon's iPhone",
    "user": "quillon",
    "host": "buildbox7.example",
    "token": "hf_abcdefghijklmnopqrstuvwxyz012345",
}


def write_study(folder, model, private):
    """Corrupt from 2048 on 24A1, and from 4096 on 24A2. Private strings stand wherever a user can put one."""
    study = Study(folder / "study").create()
    log = "{name} {udid} serial: {serial} {device} /Users/{user}/m \x1b[1m{token}\x1b[0m".format_map(private)
    state = {
        "log": f"loading\n{log}",
        "result": {"decode_s": 2, "details": {"serialNumber": private["serial"]}},
    }
    identity = {"device": private["device"], "device_model": "iPhone18,1"}
    phone = study.device(
        identity=identity, at={"2048": {"corrupt": True}, "4096": {"corrupt": True}}, **state
    )
    config = replay_config(model, {"phone": phone}, oracle="weights", capacity=[1024, 2048, 4096])
    config["targets"]["spare"] = {
        "runner": "command",
        "command": f"/Users/{private['user']}/run {private['device']} --serial {private['serial']}".split(),
        "host": private["host"],
    }
    config["reported"] = [{"source": f"{private['user']}, in a forum", "rows": [{"verdict": "corrupt"}]}]
    study.write(f"# ask {private['name']}\n{yaml.safe_dump(config, sort_keys=False)}")
    study.measure()
    phone.set(identity=identity | {"os_build": "24A2"}, at={"4096": {"corrupt": True}}, **state)
    study.measure()
    theirs = folder / "theirs.csv"
    theirs.write_text(f"model,capacity,verdict,note\nother,512,ok,on {private['host']}\n", "utf-16")
    study.kvcliff("import", theirs)
    study.kvcliff("archive", "-o", folder / "out.zip")


def contents(path):
    """A zip file's entries, as bytes by name."""
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def pack(path, files, *, reseal=False):
    """With `reseal`, the manifests are made to match, as a careful forger would."""

    def manifest(names):
        return "".join(f"{hashlib.sha256(files[name]).hexdigest()}  {name}\n" for name in names).encode()

    if reseal:
        files["manifest-sha256.txt"] = manifest(name for name in files if name.startswith("data/"))
        files["tagmanifest-sha256.txt"] = manifest(["bagit.txt", "bag-info.txt", "manifest-sha256.txt"])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path
