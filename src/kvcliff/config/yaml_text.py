"""YAML with every scalar kept as the text that was typed, and the line of every key."""

import codecs
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from kvcliff import limits
from kvcliff.errors import KvcliffError

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MAX_DEPTH = 40
_TAG = "tag:yaml.org,2002:"

Place = tuple[str | int, ...]


@dataclass
class Document:
    name: str
    value: Any = None
    lines: dict[Place, int] = field(default_factory=dict)
    _nodes: int = 0

    def error(self, place: Place, problem: str) -> KvcliffError:
        known = (place[:length] for length in range(len(place), 0, -1) if place[:length] in self.lines)
        nearest = next(known, None)
        line = f", line {self.lines[nearest]}" if nearest else ""
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{_shown(part)}" for part in place)
        return KvcliffError(f"{self.name}{line}: {path[1:] + ': ' if path else ''}{problem}")

    def convert(self, node: yaml.Node, place: Place) -> Any:
        self._nodes += 1
        if self._nodes > limits.CONFIG_NODES or len(place) > _MAX_DEPTH:
            raise self.error((), f"its aliases expand past the limit of {limits.CONFIG_NODES:,} values.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag == _TAG + "null" else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.convert(item, (*place, index)) for index, item in enumerate(node.value)]
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(place, "a key must be a plain name.")
            self.lines[(*place, key.value)] = key.start_mark.line + 1
            if key.tag == _TAG + "merge":
                for parent in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(parent, yaml.MappingNode):
                        raise self.error(place, "`<<` takes a mapping or a list of mappings.")
                    inherited = self.convert(parent, (*place, key.value)) | inherited
            elif key.value in own:
                raise self.error((*place, key.value), "this key stands twice. Remove or rename one.")
            else:
                own[key.value] = self.convert(value, (*place, key.value))
        return inherited | own


def _shown(key: str) -> str:
    return key if key.isprintable() and len(key) < 80 else ascii(key[:80])


def _text_of(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(limits.CONFIG_BYTES + 1)
    except FileNotFoundError:
        raise KvcliffError(
            f"There is no {path.name} in {path.parent}. Change to a study's folder, or make one with "
            "`kvcliff init DIR`."
        ) from None
    if len(content) > limits.CONFIG_BYTES:
        raise KvcliffError(f"{path.name} is over the limit of {limits.CONFIG_BYTES >> 20} MiB. Split it.")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise KvcliffError(f"{path.name}, line {line}: this is not UTF-8. Save the file as UTF-8.") from None


def _check_depth(text: str, document: Document) -> None:
    """libyaml composes by recursion in C, where too deep a nesting would crash the process."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise document.error((), f"it nests past the limit of {_MAX_DEPTH} levels.")


def _hint(lines: list[str], index: int) -> str:
    """Text pasted from a page brings faults that cannot be seen."""
    line = "".join(lines[index : index + 1])
    if line.startswith("```"):
        return "Remove the ``` lines."
    if "\t" in line[: len(line) - len(line.lstrip())]:
        return "Indent with plain spaces."
    for number, near in list(enumerate(lines, 1))[max(0, index - 1) : index + 1]:
        if "\u00a0" in near:
            return f"Line {number} has a no-break space; type a plain one."
    return "Check the indentation, quotes and brackets."


def read_document(path: Path) -> Document:
    document, text = Document(path.name), _text_of(path)
    try:
        _check_depth(text, document)
        root = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        index = error.problem_mark.line if error.problem_mark else 0
        hint = _hint(text.splitlines(), index)
        raise KvcliffError(f"{path.name}, line {index + 1}: not YAML ({error.problem}). {hint}") from None
    except yaml.YAMLError:
        raise document.error((), "it holds control characters. Save it as plain UTF-8 text.") from None
    document.value = document.convert(root, ()) if root else None
    return document
