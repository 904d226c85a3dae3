"""Every name of the first release is still where it was, and takes the same arguments."""

import importlib
import inspect
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

RELEASED = defaultdict(list)
for line in Path(__file__).with_name("released-53f38bd.txt").read_text().splitlines():
    if not line.startswith("#"):
        module, entry = line.split()
        RELEASED[module].append(re.fullmatch(r"([\w.]+)(?:\((.*)\))?", entry).groups())
HEAVY = re.compile(
    r"kvcliff\.(export\.|oracle\.(loading|scoring|upcasting|worker)|runners\.\w+_(engine|cache))"
)


def check_call(function, parameters):
    """The fewest and the most arguments of the release still bind, by position and by name."""
    signature = inspect.signature(function)
    own = [each for each in signature.parameters.values() if each.name != "self"]
    signature = signature.replace(parameters=own)
    positional, _, keywords = parameters.partition("*")
    names = [name.rstrip("=") for name in positional.split(",") if name]
    assert [each.name for each in own[: len(names)]] == names
    by_name = [name for name in keywords.split(",")[1:] if name and "*" not in name]
    signature.bind(*names, **dict.fromkeys(name.rstrip("=") for name in by_name))
    signature.bind(**{name: None for name in [*positional.split(","), *by_name] if name and name[-1] != "="})


@pytest.mark.parametrize(
    "module", [pytest.param(name, marks=[pytest.mark.slow] * bool(HEAVY.match(name))) for name in RELEASED]
)
def test_names_and_parameters(module):
    for name, parameters in RELEASED[module]:
        first, _, member = name.partition(".")
        found = getattr(importlib.import_module(module), first)
        if member and parameters is None:
            fields = {*getattr(found, "model_fields", ()), *getattr(found, "__annotations__", ())}
            assert member in fields or hasattr(found, member), name
        elif parameters is not None:
            check_call(getattr(found, member) if member else found, parameters)


def test_an_old_path_gives_the_same_objects_and_can_be_started_by_name():
    from kvcliff.analysis.envelope import BundleOnBuild
    from kvcliff.report.labels import cell
    from kvcliff.reports import labels
    from kvcliff.tables.builds import Build

    assert (Build, labels.cell) == (BundleOnBuild, cell)
    started = [sys.executable, "-m", "kvcliff.runners.ios", "{}", "run", "absent.json"]
    assert "absent.json" in subprocess.run(started, capture_output=True, text=True).stderr


def test_a_renamed_parameter_keeps_its_name_on_the_old_path():
    from kvcliff.investigate.edge import bisect
    from kvcliff.investigate.notebook import Notebook
    from kvcliff.investigate.question import Question
    from kvcliff.investigate.trials import Attempt
    from kvcliff.records import Settings

    question = Question(axis="capacity", good=63, bad=65, base=Settings(capacity=65), prompt_tokens=2)
    book = Notebook({question.at(64): [Attempt("bad")]}, 25)
    assert bisect(book=book, question=question, low=63, high=65).first_bad == 64
