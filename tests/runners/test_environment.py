"""Which Python a runtime with an environment of its own is run in."""

from kvcliff.runners import environment
from kvcliff.runners.environment import Environment


def test_the_studys_comes_first_then_our_own_then_the_checkouts(tmp_path, monkeypatch):
    study, checkout, within = tmp_path / "study", tmp_path / "checkout", ".venvs/it/bin/python"
    monkeypatch.setattr(environment, "shipped", checkout.joinpath)
    here, elsewhere = (Environment("it", (package,), package) for package in ("pytest", "no-such-package"))

    def after_making(folder):
        (folder / within).parent.mkdir(parents=True)
        (folder / within).touch()
        return here.python(study), elsewhere.python(study)

    assert elsewhere.python(study) is None
    assert after_making(checkout) == (None, str(checkout / within))
    assert after_making(study) == (within, within)
