"""The public names: those that were released still work, and the API page explains them all."""

import inspect
import re

import numpy as np
import pytest

import conformance
from conformance import In, Returned, int32
from conformance.declaration.decorators import Options
from docs import make_api
from tests.support import failures, run

# Each name of the first release, with its arguments in order. Those after `*` are passed by name.
RELEASED = {
    "suite": "ops * impls targets level",
    "check": "fn inputs * targets host subtests",
    "assert_close": "actual expected * rtol atol",
    "check_backend": "target",
    "find_op": "name",
    "loader": "build",
    "Size": "min max multiple_of only typical stretch",
    "Tolerance": "rtol atol",
    "TopK": "scores padding",
    "Quantized": "dtype when",
    "Implementation": "name source targets modes compile_options limits tolerance device",
    "Limits": "reason allow without",
    "LoadRequest": "op arguments target",
    "Device": "name versions emulated count",
}
OTHER_RELEASED_NAMES = """
    op graph Draw In InOut Out Returned Scalar Host Unused PerRank Agreed Exact Unavailable Backend
    bool_ int8 uint8 int16 int32 int64 float8_e4m3fn float8_e5m2 float16 bfloat16 float32 float64
"""


@pytest.fixture(scope="module")
def entries():
    return [entry for group in make_api.groups().values() for entry in group]


def test_released_names_and_arguments_are_kept():
    assert {*RELEASED, *OTHER_RELEASED_NAMES.split()} <= set(conformance.__all__)
    for name, arguments in RELEASED.items():
        by_position, _, by_name = (part.split() for part in arguments.partition("*"))
        parameters = list(inspect.signature(getattr(conformance, name)).parameters)
        assert parameters[: len(by_position)] == by_position and set(by_name) <= set(parameters), name


def test_the_api_page_is_up_to_date():
    assert make_api.PAGE.read_text(encoding="utf-8") == make_api.page(), "run `python docs/make_api.py`"


def test_the_api_page_has_an_entry_for_every_public_name():
    entries = " ".join(re.findall(r"^[#|].*", make_api.PAGE.read_text(encoding="utf-8"), re.MULTILINE))
    assert set(conformance.__all__) - set(re.findall(r"\w+", entries)) == set()


def test_docstrings_name_every_argument(entries):
    methods = [method for entry in entries + make_api.optional_methods() for method in entry.methods]
    for entry in entries + methods:
        assert set(entry.parameters) <= set(re.findall(r"`(\w+)", entry.text)), entry.name
    keywords = Options.__annotations__
    assert set(re.findall(r"- `(\w+)`", conformance.op.__doc__)) == set(keywords)


def test_errors_can_be_caught_by_their_public_names():
    def has_no_output(x: In[int32, "N"]) -> None:
        pass

    with pytest.raises(conformance.DefinitionError, match="nothing to compare") as caught:
        conformance.op(has_no_output)
    assert isinstance(caught.value, conformance.UsageError)
    with pytest.raises(conformance.UsageError, match="did you mean 'batch_matmul'"):
        conformance.find_op("batch_matmull")
    with pytest.raises(conformance.UsageError, match="check needs targets"):
        conformance.check(np.negative, {"x": np.arange(3)}, targets=[])
    with pytest.raises(conformance.UsageError, match="unknown target"):
        conformance.check_backend("nompy")


def test_what_users_receive_has_a_public_type():
    def inputs(draw):
        assert isinstance(draw, conformance.Draw) and isinstance(draw["x"], conformance.Source)
        return {}

    def negate(x: In[int32, "N"]) -> Returned[int32, "y", "N"]:
        return -x

    @conformance.loader
    def kernel(request):
        assert isinstance(request.target, conformance.Target)
        return lambda x: -x

    declared = conformance.op(inputs=inputs)(negate)
    assert isinstance(declared, conformance.Op) and isinstance(conformance.find_op("batch_matmul"), conformance.Op)
    assert (declared.name, declared.reference) == ("negate", negate)
    assert not failures(run(declared, conformance.Implementation("loaded", kernel), case="N=1"))
