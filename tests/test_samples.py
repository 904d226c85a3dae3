"""The tests on real captures never skip where the captures are."""

import pytest

from support.programs import needs_samples


def outcome(folder):
    try:
        return needs_samples(folder)
    except pytest.skip.Exception:
        return "skipped"
    except (pytest.fail.Exception, OSError):
        return "failed"


def test_only_an_absent_folder_skips(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "a file").touch()
    (tmp_path / "a broken link").symlink_to("nowhere")
    assert [outcome(path) for path in tmp_path.iterdir()] == ["failed"] * 3
    assert (outcome(tmp_path / "absent"), outcome(tmp_path)) == ("skipped", tmp_path)
