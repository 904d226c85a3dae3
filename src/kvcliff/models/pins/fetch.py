"""Downloading pinned files, and checking them against their manifest."""

import contextlib
import shutil
import sys
from pathlib import Path

from kvcliff._util.files import build_once
from kvcliff._util.hashing import KEY_LENGTH
from kvcliff.core.errors import KvcliffError
from kvcliff.core.project import Project
from kvcliff.models.pins.origin import Manifest, Origin, manifest_of
from kvcliff.models.pins.resolve import local_folder
from kvcliff.models.pins.stored import keep_pin, read_pin


def fetch(project: Project, origin: Origin) -> tuple[Path, Manifest]:
    """The folder with all of an origin's files, and its verified manifest. Only the first call downloads."""
    if origin.dir:
        return _local(project, origin, local_folder(project, origin.dir))
    folder = folder_if_here(project, origin)
    if folder is None:
        print(f"Downloading {origin.label}", file=sys.stderr, flush=True)
        download = _download_bundle if origin.role == "bundle" else _download_source
        folder = download(project, origin)
    return folder, _checked(project, origin, folder)


def folder_if_here(project: Project, origin: Origin) -> Path | None:
    """The origin's folder, or None if it has not been downloaded. Its files are not checked."""
    if origin.dir:
        return local_folder(project, origin.dir)
    is_bundle = origin.role == "bundle"
    folder = project.bundles / origin.id if is_bundle else _source_link(project, origin).resolve()
    return folder if folder.is_dir() else None


def small_file(project: Project, origin: Origin, name: str) -> Path:
    """One file of an origin, such as the tokenizer, without downloading the weights."""
    folder = folder_if_here(project, origin)
    if folder and (folder / name).exists():
        return folder / name
    from kvcliff.models.pins import hub

    file = _on_hub(origin, name)
    return hub.cached(*file) or hub.download(*file)


def _on_hub(origin: Origin, name: str) -> tuple[str, str, str]:
    """The repository, commit and path of one of an origin's files."""
    from kvcliff.models.pins import hub

    return str(origin.repo), str(origin.commit), hub.in_repository(origin.path, name)


def _local(project: Project, origin: Origin, folder: Path) -> tuple[Path, Manifest]:
    manifest = manifest_of(folder, project.hash_cache)
    if manifest.sha256[:KEY_LENGTH] != origin.id:
        raise KvcliffError(f"The folder {folder} changed after the run was planned. Run again.")
    keep_pin(_manifest_pin(project, origin), manifest)
    return folder, manifest


def _checked(project: Project, origin: Origin, folder: Path) -> Manifest:
    """Checks a download against its pinned manifest. The first complete download sets that pin."""
    # A source lives in the shared Hugging Face cache, where other programs may add files.
    found = manifest_of(folder, project.hash_cache, origin.files if origin.role == "source" else None)
    pin = _manifest_pin(project, origin)
    if found.files.keys() == set(origin.files):
        keep_pin(pin, found)
    remedy = f"Delete {folder} to download it again."
    if origin.role == "source":
        remedy = f"Remove {origin.repo} from the Hugging Face cache (`hf cache rm`) to download it again."
    if not pin.exists():
        odd = min(found.files.keys() ^ set(origin.files))
        raise KvcliffError(f"{folder / odd} does not match the repository's list of files. {remedy}")
    read_pin(pin, Manifest).check(found, folder, remedy)
    return found


def _manifest_pin(project: Project, origin: Origin) -> Path:
    return project.pins / f"manifest-{origin.id}.json"


def _source_link(project: Project, origin: Origin) -> Path:
    return project.work / "sources" / origin.id


def _download_source(project: Project, origin: Origin) -> Path:
    from kvcliff.models.pins import hub

    # With a pinned manifest, `_checked` verifies cached files. Without one, `hub.download` must.
    pinned = _manifest_pin(project, origin).exists()
    files = [_on_hub(origin, name) for name in origin.files]
    paths = [(pinned and hub.cached(*file)) or hub.download(*file) for file in files]
    link = _source_link(project, origin)
    link.parent.mkdir(parents=True, exist_ok=True)
    link.unlink(missing_ok=True)
    with contextlib.suppress(FileExistsError):  # another job got there first
        link.symlink_to(paths[0].parent.absolute())
    return link.resolve()


def _download_bundle(project: Project, origin: Origin) -> Path:
    """Downloads into the study as real files, since Swift does not follow the cache's symbolic links."""
    from kvcliff.models.pins import hub

    folder = project.bundles / origin.id
    downloads = folder.with_name(f"{origin.id}.download")

    def download(out: Path) -> None:
        for name in origin.files:
            hub.download(*_on_hub(origin, name), downloads)
        shutil.rmtree(downloads / ".cache", ignore_errors=True)
        (downloads / (origin.path or "")).rename(out)
        shutil.rmtree(downloads, ignore_errors=True)

    build_once(folder, download)
    return folder
