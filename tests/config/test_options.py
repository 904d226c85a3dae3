"""An option reaches its runner as the kind of value that was typed."""

import json

import pytest

from kvcliff.config.load import load_config
from kvcliff.config.options import parse_options
from kvcliff.core.errors import KvcliffError
from kvcliff.core.project import Project
from kvcliff.core.records import Settings, cell_key

CONFIG = """
models: {m: {source: {dir: m}}}
prompts: {p: {ids: [1]}}
targets: {t: {runner: torch}}
matrix: [{model: m, target: t, prompt: p, capacity: 64, options: OPTIONS}]
"""


def option_sets(folder, typed):
    (folder / "config.yaml").write_text(CONFIG.replace("OPTIONS", typed))
    return [cell.settings.options.json for cell in load_config(Project(folder)).cells()]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("8", 8), ("-1", -1), ("0.5", 0.5), ("1.0", 1.0), ("1e-5", 1e-5), ("true", True), ("False", False),
        ("q8_0", "q8_0"), ('"8"', "8"), ("'true'", "true"), ("on", "on"), ("007", "007"), ("nan", "nan"),
        ("a=b", "a=b"), ('""', ""),
    ],
)  # fmt: skip
def test_the_config_and_the_command_line_read_a_value_alike(tmp_path, typed, meant):
    assert option_sets(tmp_path, f"{{x: {typed}}}") == [json.dumps({"x": meant})]
    assert parse_options([f"x={typed}"]).json == json.dumps({"x": meant})


def test_lists_combine_and_null_leaves_an_option_unset(tmp_path):
    found = option_sets(tmp_path, "{b: [null, 1, true, 1], a: x}")
    assert found == ['{"a": "x"}', '{"a": "x", "b": 1}', '{"a": "x", "b": true}']


@pytest.mark.parametrize("typed", ["{x: {y: 1}}", "{x: []}", "{x: [[1]]}", "{x: 0,5}", "[x]", "x"])
def test_what_is_no_option_is_refused_with_its_line(tmp_path, typed):
    with pytest.raises(KvcliffError, match=r"line 5: matrix\[0\].options"):
        option_sets(tmp_path, typed)


@pytest.mark.parametrize("texts", [["x"], ["x="], ["=1"], ["x=[1, 2]"], ['x="'], ["x=1", "x=2"]])
def test_a_flag_takes_one_name_and_one_value(texts):
    with pytest.raises(KvcliffError, match="one value"):
        parse_options(texts)


def test_options_are_in_the_key_in_no_order_and_a_cell_without_any_keeps_its_key():
    def key(**options):
        return cell_key("bundle", "target", "prompt", Settings(capacity=64, options=options))

    assert key() == "a51b2e80bd4cbf05086f"  # as the first release made it
    assert key(a=1, b=2) == key(b=2, a=1)
    assert len({key(), key(a=1), key(a="1"), key(a=True), key(a=2), key(b=1)}) == 6
