"""Talking to Hugging Face. Its library reads the HF_* variables and the token; we never do."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import huggingface_hub
from huggingface_hub import errors

from kvcliff.errors import KvcliffError
from kvcliff.redact import redact

_OTHER_FRAMEWORKS = (".h5", ".msgpack", ".ot", ".onnx", ".tflite", ".gguf", ".pth", ".mlmodel", ".onnx_data")


@contextlib.contextmanager
def _explained(repo: str, revision: str) -> Iterator[None]:
    try:
        yield
    except errors.GatedRepoError:
        raise KvcliffError(
            f"The repository {repo} is gated. Ask for access on its page, then set HF_TOKEN or run "
            "`hf auth login`."
        ) from None
    except errors.RevisionNotFoundError:
        raise KvcliffError(
            f"The repository {repo} has no revision {revision!r}. Correct `revision`."
        ) from None
    except errors.HFValidationError:
        raise KvcliffError(f"{repo!r} is not a repository's name. Write it as OWNER/NAME.") from None
    except errors.HfHubHTTPError as error:
        raise KvcliffError(
            f"Cannot open the repository {repo} at revision {revision!r} (HTTP "
            f"{error.response.status_code}). Check both; for a private or gated one, set HF_TOKEN."
        ) from None
    except Exception as error:  # the library lets its HTTP client's own errors through
        if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
            raise
        cause = redact(str(error).partition("\n")[0])[:200] or type(error).__name__
        raise KvcliffError(
            f"Cannot reach the repository {repo} ({cause}). Check the network, HF_ENDPOINT and "
            "HF_HUB_OFFLINE, then run again."
        ) from None


def commit_and_files(repo: str, revision: str) -> tuple[str, list[str]]:
    with _explained(repo, revision):
        info = huggingface_hub.HfApi().model_info(repo, revision=revision, timeout=60)
    commit = info.sha or ""
    is_commit = re.fullmatch(r"[0-9a-fA-F]{40}", revision)
    if not re.fullmatch(r"[0-9a-f]{40}", commit) or (is_commit and commit != revision.lower()):
        raise KvcliffError(
            f"{repo} answered with commit {commit!r} for revision {revision!r}. Check `revision`."
        )
    return commit, [file.rfilename for file in info.siblings or []]


def files_under(names: list[str], path: str | None) -> list[str]:
    """Relative to `path`, without hidden files. That also leaves out any name with `..` in it."""
    prefix = f"{path}/" if path else ""
    inside = (name.removeprefix(prefix) for name in names if name.startswith(prefix))
    return sorted(name for name in inside if all(part and part[0] != "." for part in name.split("/")))


def checkpoint_files(names: list[str]) -> list[str]:
    """What transformers loads. Repositories often hold the same weights in several formats."""
    unwanted = _OTHER_FRAMEWORKS + ((".bin", ".pt") if any(n.endswith(".safetensors") for n in names) else ())
    return [name for name in names if "/" not in name and not name.endswith(unwanted)]


def download(repo: str, commit: str, name: str, local_dir: Path | None = None) -> Path:
    """Into the shared Hugging Face cache, or as a real file under `local_dir`."""
    with _explained(repo, commit):
        return Path(huggingface_hub.hf_hub_download(repo, name, revision=commit, local_dir=local_dir))


def in_repository(path: str | None, name: str) -> str:
    return str(PurePosixPath(path or "") / name)
