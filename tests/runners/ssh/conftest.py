import os

import pytest

from support.sshd import ssh_host


@pytest.fixture
def host(tmp_path, study):
    """The host `lab`, with a store and device locks of its own under `host.folder`."""
    folder = tmp_path / "host"
    far = {
        "PATH": os.environ["PATH"],
        "XDG_DATA_HOME": str(folder / "its data"),
        "KVCLIFF_LOCK_DIR": str(folder),
    }
    with ssh_host(folder, far) as host:
        study.env |= host.env
        yield host
