from kvcliff.config.models import Model
from kvcliff.core.project import Project
from kvcliff.models.resolve import resolve_model


def test_fp32_exports_are_transposed_unless_the_study_has_built_the_other_layout(tmp_path, tiny_llama):
    project = Project(tmp_path)

    def recipe(**keys):
        spec = Model.model_validate(
            {"source": {"dir": str(tiny_llama)}, "bundle": {"export": "coreai", **keys}}
        )
        return resolve_model(project, spec, online=False).recipe

    native = recipe(layout="native")
    assert native.export.changed == {}  # so it has the id that it always had
    assert recipe().id == recipe(layout="transposed").id != native.id
    assert recipe(dtype="fp16").export.options["layout"] == "native"
    project.pins.mkdir(parents=True, exist_ok=True)
    (project.pins / f"build-{native.id}-0123.json").write_text("{}")
    assert recipe().id == native.id
