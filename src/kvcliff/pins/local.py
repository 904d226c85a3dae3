"""The folder that a `dir` in the config stands for."""

from pathlib import Path

from kvcliff.folders import build_once
from kvcliff.hashing import key_of
from kvcliff.pins.gguf import whole_model
from kvcliff.project import Project


def local_folder(project: Project, configured: str) -> Path:
    """Runners load folders, so one file, or the parts of a split model, get a folder of links."""
    path = project.path(configured).absolute()
    if not path.is_file():
        return path
    names = whole_model(path.name, [each.name for each in path.parent.iterdir()], f"The folder {path.parent}")

    def link(out: Path) -> None:
        out.mkdir()
        for name in names:
            (out / name).symlink_to(path.with_name(name))

    folder = project.work / "files" / key_of([str(path.parent), names])
    build_once(folder, link)
    return folder
