"""Which Python scripts/env takes, among stand-ins that report a version and install nothing."""

import shutil
import subprocess
import sys

import pytest

from support.programs import REPOSITORY

PYTHON = """#!/bin/sh
case "$1 $2" in
"-m venv") rm -rf .venv; mkdir -p .venv/bin; cp "$0" .venv/bin/python; ln -s {true} .venv/bin/uv ;;
"-m pip") ;;
*) exec {real} -IS -c "import sys; sys.version_info = (3, {minor}); sys.version = '3.{minor}'
$2" "$3" ;;
esac
"""


@pytest.fixture
def chosen(tmp_path):
    for name in ("scripts/env", "envs/default.txt", "pyproject.toml"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(REPOSITORY / name, tmp_path / name)
    programs = tmp_path / "bin"
    programs.mkdir()
    for tool in ("dirname", "cat", "cksum", "grep", "rm", "mkdir", "cp", "ln"):
        (programs / tool).symlink_to(shutil.which(tool))

    def chosen(minors, **env):
        for name, minor in minors.items():
            (programs / name).write_text(
                PYTHON.format(true=shutil.which("true"), real=sys.executable, minor=minor)
            )
            (programs / name).chmod(0o755)
        done = subprocess.run(
            [tmp_path / "scripts/env"], env={"PATH": programs, **env}, capture_output=True, text=True
        )
        if done.returncode:
            return done.stderr
        version = [tmp_path / ".venv/bin/python", "-c", "print(sys.version)"]
        return subprocess.check_output(version, text=True).strip()

    return chosen


@pytest.mark.parametrize(
    ("minors", "said"),
    [
        ({"python3": 15, "python3.12": 12}, "3.12"),
        ({"python3": 14, "python3.13": 13}, "3.13"),
        ({"python3": 9, "python3.14": 14}, "3.14"),
        ({"python3": 11, "python3.13": 13}, "3.11"),
        ({"python3": 15}, "needs Python 3.11 to 3.14"),
    ],
)
def test_it_takes_a_python_that_has_the_wheels(chosen, minors, said):
    assert said in chosen(minors)


def test_an_environment_of_the_wrong_python_is_made_anew(chosen, tmp_path):
    assert "which python3 is not" in chosen({"python3": 15, "python3.12": 12}, PYTHON="python3")
    subprocess.run([tmp_path / "bin/python3", "-m", "venv"], cwd=tmp_path, check=True)
    assert chosen({}) == "3.12"
    assert chosen({"python3.13": 13}) == "3.12"
    assert chosen({}, PYTHON="python3.13") == "3.13"
