import pytest

from conformance import (
    Exact,
    Host,
    Implementation,
    In,
    InOut,
    Limits,
    Out,
    PerRank,
    Quantized,
    Returned,
    Size,
    Tolerance,
    float16,
    float32,
    int32,
    op,
)
from conformance.declaration.discovery import ops_in
from conformance.spec.argument import Role, Trait
from conformance.spec.errors import DefinitionError, UsageError


def plain(x: InOut[int32, "N"]) -> None:
    x += 1


def no_annotation(x) -> None: ...
def no_output(x: In[int32, "N"]) -> None: ...
def bad_shape(x: "InOut[int32, 'N +']") -> None: ...
def stray_dtypes(x: In[int32, "N"]) -> Returned[float16 | float32, "y", "N"]: ...
def unnamed_return(x: In[int32, "N"]) -> Returned[int32, "N"]: ...
def many_axes(x: InOut[int32, ", ".join(f"A{n}" for n in range(24))]) -> None: ...
def shared_output(x: In[int32, "N", PerRank], y: Out[int32, "N"]) -> None: ...


def test_the_signature_is_the_declaration():
    @op
    def gather(x: In[float16 | float32, "B, B + 1"] | None, flag: Out[int32, 1, Host], scale: float = 2.0) -> None:
        """Only a docstring, so no reference."""

    x, flag, scale = gather.arguments
    assert (x.role, x.optional, x.shape_for({"B": 3})) == (Role.IN, True, (3, 4))
    assert (flag.role, flag.traits, scale.default) == (Role.OUT, {Trait.HOST}, 2.0)
    assert list(gather.sizes) == ["B"] and gather.reference is None


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (no_annotation, {}, "argument x needs an annotation"),
        (no_output, {}, "nothing to compare"),
        (bad_shape, {}, "not a size or an expression"),
        (stray_dtypes, {}, "that no argument has"),
        (many_axes, {}, "more than 12 axes"),
        (shared_output, {}, "mark it PerRank"),
        (plain, {"size": {}}, "did you mean 'sizes'"),
        (plain, {"sizes": {"N": Size(5, 4)}}, "allows no value"),
        (plain, {"sizes": {"N": Size(1, "M")}}, "unknown earlier size 'M'"),
        (plain, {"sizes": {"n": Size(1, 9)}}, "unknown size 'n'; did you mean 'N'"),
        (unnamed_return, {}, "N is a size"),
        (plain, {"compare": {"y": None}}, "unknown output 'y'"),
        (plain, {"compare": {"x": Tolerance(atol=-1)}}, "atol of x must be a finite number that is not negative"),
        (plain, {"compare": {"x": Tolerance(rtol=float("inf"))}}, "rtol of x must be a finite number"),
        (plain, {"compare": {"x": Exact}}, r"write Exact\(...\)"),
        (plain, {"compare": {"x": 1e-3}}, "must be one of Exact"),
        (plain, {"compare": {"x": Quantized(float32)}}, "needs an integer dtype"),
        (plain, {"compare": {"x": Quantized(int32, when=len)}}, "must name an argument"),
        (plain, {"compare": {"x": Quantized(int32, when="y")}}, "unknown argument 'y'"),
        (plain, {"cases": [{"n": 3}]}, "did you mean 'N'"),
        (plain, {"sizes": {"N": Size(1, 64)}, "cases": [{"N": 500}]}, "N must be from 1 to 64"),
        (plain, {"production": [{"N": 5, "tags": ["stridded"]}]}, "did you mean 'strided'"),
        (plain, {"sizes": {"N": Size(multiple_of=0)}}, "needs whole numbers"),
        (plain, {"tags": "strided"}, "tags must be a list"),
        (plain, {"choices": {"mode": []}}, "at least one value"),
        (plain, {"environment": {"MODE": [None, 1]}}, "must be strings or None"),
        (plain, {"work": "N.__class__"}, "cannot be part of a size"),
        (plain, {"implementations": [Implementation("k"), Implementation("K")]}, "the same name"),
        (plain, {"implementations": [Implementation("k", limits=Limits("why", {"M": [1]}))]}, "unknown limit 'M'"),
    ],
)
def test_a_broken_declaration_is_refused_with_its_cause(function, options, words):
    with pytest.raises(DefinitionError, match=words):
        op(**options)(function)


DECLARATION = "from conformance import *\n@op\ndef {}(x: InOut[int32, 'N']) -> None:\n    x += 1\n"


def test_discovery_imports_declarations_and_no_kernel(cli):
    cli.write("my ops/one/op.py", DECLARATION.format("one"))
    cli.write("my ops/two.py", DECLARATION.format("two"))
    cli.write("my ops/one/kernel.py", "import no_such_framework")
    assert set(ops_in([cli.folder / "my ops"])) == {"one", "two"}
    cli.write("my ops/again.py", DECLARATION.format("two"))
    with pytest.raises(UsageError, match="declared twice"):
        ops_in([cli.folder / "my ops"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("x += 1", "1 / 0"), "op.py:4)"),
        (("None:\n    x += 1", "Returned[int32, 'y', 'N']:\n    return x[1:]"), "and declares [N]"),
        (("@op", "@op(inputs=lambda draw: {'x': [[1]]})"), "is declared as"),
        (("@op", "@op(inputs=lambda draw: {'x': 2**40})"), "do not fit int32"),
    ],
)
def test_a_broken_reference_or_generator_is_an_error_and_not_a_failure(cli, change, words):
    cli.write("op.py", DECLARATION.format("one").replace(*change))
    finished = cli("run", "--ops", "op.py", "--level", "quick", "--impl", cli.write("k.py", "f = len").name + ":f")
    assert {result["status"] for result in finished.expect(2, words).results} == {"error"}
    assert len(finished.stderr.splitlines()) == 1


@pytest.mark.parametrize(("signal", "points_to_work"), [("SIGKILL", True), ("SIGSEGV", False)])
def test_a_reference_that_the_system_kills_is_told_to_state_its_work(cli, signal, points_to_work):
    killed = DECLARATION.format("one").replace("x += 1", f"os.kill(os.getpid(), signal.{signal})")
    cli.write("op.py", f"import os, signal\n{killed}")
    cli.write("k.py", "def one(x): x += 1")
    finished = cli("run", "--ops", "op.py", "--level", "quick", "--impl", "k.py:one").expect(2)
    assert ('work="T * T"' in finished.results[0]["message"]) == points_to_work


def test_an_op_that_hides_another_of_its_name_is_refused(cli):
    with pytest.raises(UsageError, match="the second hides the first"):
        ops_in([cli.write("op.py", 2 * DECLARATION.format("one"))])


@pytest.mark.parametrize(
    "line",
    ["from helper import STEP", "from . import STEP", "from ...helper import STEP", "from pkg.helper import STEP"],
)
def test_ordinary_imports_work_in_an_ops_file(cli, line):
    for file in ("pkg/helper.py", "pkg/ops/one/helper.py", "pkg/ops/one/__init__.py"):
        cli.write(file, "STEP = 1")
    cli.write("pkg/__init__.py", "")
    cli.write("pkg/ops/__init__.py", "raise ImportError('a framework that the op does not need')")
    cli.write("pkg/ops/one/op.py", f"{line}\n" + DECLARATION.format("one").replace("+= 1", "+= STEP"))
    cli.write("k.py", "def one(x): x += 1")
    cli("run", "--ops", "pkg/ops/one", "--impl", "k.py:one", "--level", "quick").expect(0)


def test_wrapped_ops_and_ops_from_a_loop_are_found_and_other_files_are_named(cli):
    cli.write(
        "ops/op.py",
        """
        import numpy as np
        from conformance import InOut, int32, op

        @op
        @np.errstate(over="ignore")
        def wrapped(x: InOut[int32, "N"]) -> None:
            x += 1

        for step in (1, 2):
            @op(name=f"add_{step}")
            def add(x: InOut[int32, "N"]) -> None:
                x += 1
        """,
    )
    cli.write("ops/too/deep/op.py", DECLARATION.format("deep"))
    finished = cli("run", "--ops", "ops", "--target", "numpy", "--level", "quick").expect(0, "ops/too/deep/op.py")
    assert {result["op"] for result in finished.having("pass")} == {"wrapped", "add_1", "add_2"}
