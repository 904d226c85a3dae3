import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from kvcliff._util.files import build_once
from support.programs import REPOSITORY
from support.study import Study
from support.tiny import write_tiny_llama

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["DVC_NO_ANALYTICS"] = "1"


@pytest.fixture(scope="session")
def samples():
    """Real tool output that is kept outside the repository."""
    folder = REPOSITORY.parent / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip(f"needs real captures in {folder}")
    return folder


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """A folder that all of xdist's workers share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def _no_real_devices(tmp_path_factory):
    """`kvcliff setup` keeps its state here: the suite must never drive a developer's own phone."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def tiny_llama(run_folder):
    """Shared: copy it before changing it."""
    folder = run_folder / "tiny-llama"
    build_once(folder, write_tiny_llama)
    return folder


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path / "a study").create()
