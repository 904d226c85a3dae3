"""Changing a model's keys in the config's text, with the rest of the file left as it was typed."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

import yaml

from kvcliff.config.load import load_config
from kvcliff.config.schema import Config
from kvcliff.core.errors import KvcliffError
from kvcliff.core.project import Project

Changes = Mapping[str, str | bool | None]


def with_model_keys(project: Project, model: str, changes: Changes) -> tuple[str, Config]:
    """The new text, and what it loads as. What it replaces is kept in a last comment. Writes nothing."""
    try:
        text = project.config.read_bytes().decode()
        for key, value in changes.items():
            text = _with_key(text, model, key, json.dumps(value))
    except (ValueError, LookupError, yaml.YAMLError):
        wanted = ", ".join(f"`{key}: {json.dumps(value)}`" for key, value in changes.items())
        raise KvcliffError(
            f"{project.config.name} is in a form that kvcliff cannot edit. Give model {model} {wanted}."
        ) from None
    with tempfile.TemporaryDirectory(prefix="kvcliff-") as folder:
        trial = Project(Path(folder))
        trial.config.write_bytes(text.encode())
        return text, load_config(trial)


def _with_key(text: str, model: str, key: str, value: str) -> str:
    entry = _entries(_entries(yaml.compose(text, yaml.SafeLoader))["models"][1])[model][1]
    newline = "\r\n" if "\r\n" in text else "\n"
    if key not in _entries(entry):
        first = entry.value[0][0].start_mark
        gap = ", " if entry.flow_style else newline + " " * first.column
        return f"{text[: first.index]}{key}: {value}{gap}{text[first.index :]}"
    name, old = _entries(entry)[key]
    start = name.start_mark.index
    if old.start_mark.index < start:
        raise ValueError("an alias: its text is another entry's")
    was = text[start : _end(old)].rstrip()
    kept = [
        f"Model {model} had, before `kvcliff setup oracle`:",
        *(" " * name.start_mark.column + was).splitlines(),
    ]
    note = "".join(f"# {line}{newline}" for line in kept)
    return f"{text[:start]}{key}: {value}{text[start + len(was) :]}{newline}{note}"


def _entries(node: yaml.Node | None) -> dict[str, tuple[yaml.Node, yaml.CollectionNode]]:
    return {key.value: (key, value) for key, value in node.value} if node else {}


def _end(node: yaml.Node) -> int:
    """A block's own end lies past the comments of whatever follows it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end(last[1] if isinstance(node, yaml.MappingNode) else last)
    return int(node.end_mark.index)
