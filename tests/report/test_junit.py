import pytest
from junitparser import JUnitXml

from kvcliff.report import junit
from support.tables import run, table_of


def parsed(table):
    return JUnitXml.fromstring(junit.render(table).encode())


def test_only_a_pass_on_todays_build_passes(tmp_path):
    records = [
        run("corrupt", 1024, os_build="23Z9"),
        *map(run, ("exact", "corrupt", "capped", "truncated", "crashed"), (1024, 2048, 3072, 4096, 5120)),
        run("corrupt", target="caught", planted=True),
        run("exact", target="missed", planted=True),
    ]
    xml = parsed(table_of(tmp_path, records, waiting=[1024], reported=[{"verdict": "corrupt"}]))
    cases = [case for suite in xml for case in suite]
    assert [(case.classname, *(type(each).__name__ for each in case.result)) for case in cases] == [
        ("measured.phone",),
        *[("measured.phone", "Failure")] * 3,
        ("measured.phone", "Error"),
        ("planted.caught",),
        ("planted.missed", "Failure"),
        ("not-run.absent", "Skipped"),
    ]
    assert (xml.tests, xml.failures, xml.errors, xml.skipped) == (8, 4, 1, 1)


def test_names_and_messages_stay_text(tmp_path):
    record = run("crashed", model='<a b="c">&', message="]]></error>\x00\x1b\uffff")
    ((case,),) = parsed(table_of(tmp_path, [record]))
    assert case.name.startswith('<a b="c">&, p, capacity 2048')
    assert "]]></error>" in case.result[0].message


@pytest.mark.parametrize(
    ("outcomes", "planted", "result"),
    [
        (["too-fast"], False, "Failure"),
        (["crashed"] * 4 + ["exact"], False, "Failure"),
        (["unobserved"], False, "Skipped"),
        (["truncated"], True, "Failure"),
    ],
)
def test_what_proves_nothing_is_not_green(tmp_path, outcomes, planted, result):
    ((case,),) = parsed(table_of(tmp_path, [run(outcome, planted=planted) for outcome in outcomes]))
    assert [type(each).__name__ for each in case.result] == [result]
