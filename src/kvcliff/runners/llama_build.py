"""What people call a build of llama.cpp. Standard library only."""

from __future__ import annotations

import json
import re
from pathlib import Path

from kvcliff.runners.program import Json


def build_names(program: str, version: str) -> Json:
    """The probe's `label` and `facts`, from the program's path and the version that it prints.

    conda-forge builds outside llama.cpp's history, so its programs call themselves build 1, and its
    CPU and GPU variants print the same. Only the package's record tells them apart.
    """
    if package := _conda_package(Path(program).resolve()):
        release = package["version"]
        return {
            "label": f"b{release}" if release.isdecimal() else release,
            "facts": {"package": f"{release} {package['build']}"},
        }
    number = re.search(r"^(\d+) |\bbuild (\d+)", version)
    build = int(number[1] or number[2]) if number else 0
    return {"label": f"b{build}"} if build > 1 else {}  # a shallow clone counts 0 or 1 commits


def _conda_package(program: Path) -> Json | None:
    for record in (program.parent.parent / "conda-meta").glob("llama.cpp-[0-9]*.json"):
        package: Json = json.loads(record.read_bytes())
        if f"{program.parent.name}/{program.name}" in package["files"]:
            return package
    return None
