"""An op with a second form, whose loaders ask which of the two is installed."""

import pytest

from conformance.session.planning.plan import make_plan
from conformance.session.planning.request import Request
from conformance.session.planning.selection import Selection
from conformance.session.planning.settings import Settings

OPS = """
    from pathlib import Path
    from conformance import Implementation, InOut, Unavailable, int32, loader, op

    def implementations(form, value):
        def bind(request):
            installed, _, fault = Path("installed").read_text().partition(" ")
            if installed != form:
                raise Unavailable(f"the installed form is {installed}")
            return lambda x: x.fill(value + bool(fault))
        return [Implementation("reference"), Implementation("vendor", loader(bind))]

    @op(implementations=implementations("zeros", 0))
    def reset(x: InOut[int32, "N"]) -> None:
        x[:] = 0
"""
FORM = """
    @op(name="reset.ones", implementations=implementations("ones", 1))
    def to_ones(x: InOut[int32, "N"]) -> None:
        x[:] = 1
"""
OPTIONS = ("--ops", "ops.py", "--target", "numpy", "--level", "quick")


@pytest.fixture
def run(cli):
    def run(installed, *words):
        cli.write("ops.py", OPS + FORM)
        cli.write("installed", installed)
        return cli("run", *words, *OPTIONS)

    return run


def passed(finished):
    return {(result["op"], result["impl"]) for result in finished.having("pass")}


def test_naming_an_op_runs_only_the_loaders_of_its_forms(run):
    assert passed(run("ones", "reset").expect(0)) == {("reset", "reference"), ("reset.ones", "vendor")}
    assert {result["op"] for result in run("ones", "reset", "--impl", "reference").expect(0).results} == {"reset"}


@pytest.mark.parametrize(
    ("installed", "named", "status"),
    [
        ("zeros", "reset", 0),
        ("ones", "reset", 0),
        ("ones faulty", "reset", 1),
        ("twos", "reset", 2),
        ("zeros", "reset.ones", 2),
    ],
)
def test_one_form_must_run_and_pass(run, installed, named, status):
    run(installed, named, "--impl", "vendor").expect(status)


def test_a_recording_needs_only_one_form_of_each_op(cli, run):
    cli.write("ops.py", OPS)
    cli("record", "--impl", "reference", *OPTIONS, "--out", "before").expect(0)
    run("zeros", "--impl", "reference", "--reference", "before").expect(0)
    run("zeros", "reset", "--impl", "vendor", "--reference", "before").expect(0)
    run("ones", "reset", "--impl", "vendor", "--reference", "before").expect(2)


def test_a_reference_from_a_file_is_not_applied_to_another_form(cli, run):
    cli.write("mine.py", "def reset(x): x[:] = 0")
    run("ones", "reset", "--impl", "vendor", "--reference-impl", "mine.py:reset").expect(
        2, "the installed form is ones"
    )


def test_recording_an_op_saves_the_installed_form(cli, run):
    run("ones", "reset").expect(0)
    cli("record", "reset", "--impl", "vendor", *OPTIONS, "--out", "saved").expect(0)
    run("ones faulty", "reset", "--impl", "vendor", "--reference", "saved").expect(1)


def test_a_fastdeploy_binding_gets_no_giant_case():
    plan = make_plan(Request(Selection(["update_inputs"], ["fastdeploy", "cpp"]), settings=Settings(giant=True)))
    assert {each.key.impl for task in plan.tasks if task.case.id == "giant" for each in task.subjects} == {"cpp"}
