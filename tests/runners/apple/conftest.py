import pytest

from support.apple_rig import TEAM, Rig, swift_binaries


@pytest.fixture(scope="session")
def binaries(run_folder):
    return swift_binaries(run_folder)


@pytest.fixture
def tools(tmp_path, study):
    """The stand-in tools on the study's PATH. Nothing can be built without `rig`."""
    tools = Rig(tmp_path / "rig")
    study.env |= tools.env
    study.write(tools.config())
    yield tools
    tools.close()


@pytest.fixture
def rig(tools, binaries):
    tools.set(binaries=str(binaries))
    return tools


@pytest.fixture
def phone(rig, study):
    """A rig on which `kvcliff setup ios` has run."""
    study.kvcliff("setup", "ios", "--team", TEAM)
    return rig
