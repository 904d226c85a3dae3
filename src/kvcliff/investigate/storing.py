"""Keeping a diagnosis in results/diagnosis."""

from pathlib import Path

from kvcliff.files import safe_name, write_atomic, write_json
from kvcliff.hashing import key_of
from kvcliff.investigate.document import Document
from kvcliff.investigate.render import markdown_text
from kvcliff.project import Project


def store(project: Project, document: Document) -> Path:
    """Under the hash of its content, and never replaced, so that two clones merge. Returns its page."""
    names = [safe_name(document[name]) for name in ("model", "target", "axis", "os_build")]
    stem = project.results / "diagnosis" / "-".join([*names, key_of(document)[:12]])
    write_json(Path(f"{stem}.json"), document)
    write_atomic(page := Path(f"{stem}.md"), markdown_text(document))
    return page
