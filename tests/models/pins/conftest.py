import pytest
from huggingface_hub import constants

from kvcliff.core.project import Project
from kvcliff.models.pins import hub
from support import hub_server


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "a study")


@pytest.fixture
def near_hub(tmp_path, monkeypatch):
    """The Hub of this very process."""
    with hub_server.serving() as server:
        endpoint = server.env(tmp_path)["HF_ENDPOINT"]
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("time.sleep", lambda _: None)
        hub._listed_digests.cache_clear()
        yield server
