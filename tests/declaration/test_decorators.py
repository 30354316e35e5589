import pytest

from conformance import (
    Host,
    Implementation,
    In,
    InOut,
    Limits,
    Out,
    PerRank,
    Returned,
    Size,
    float16,
    float32,
    int32,
    op,
)
from conformance.declaration.discovery import ops_in
from conformance.model.argument import Role, Trait
from conformance.model.errors import DefinitionError, UsageError


def plain(x: InOut[int32, "N"]) -> None:
    x += 1


def no_annotation(x) -> None: ...
def no_output(x: In[int32, "N"]) -> None: ...
def bad_shape(x: "InOut[int32, 'N +']") -> None: ...
def stray_dtypes(x: In[int32, "N"]) -> Returned[float16 | float32, "y", "N"]: ...
def unnamed_return(x: In[int32, "N"]) -> Returned[int32, "N"]: ...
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
        (shared_output, {}, "mark it PerRank"),
        (plain, {"size": {}}, "did you mean 'sizes'"),
        (plain, {"sizes": {"N": Size(5, 4)}}, "allows no value"),
        (plain, {"sizes": {"N": Size(1, "M")}}, "unknown earlier size 'M'"),
        (plain, {"sizes": {"n": Size(1, 9)}}, "unknown size 'n'; did you mean 'N'"),
        (unnamed_return, {}, "N is a size"),
        (plain, {"compare": {"y": None}}, "unknown output 'y'"),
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
