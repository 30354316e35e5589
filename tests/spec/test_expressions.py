import pytest
from hypothesis import given
from hypothesis import strategies as st

from conformance.spec.errors import DefinitionError
from conformance.spec.expressions import ceil_div, evaluate, names_in

EXPRESSIONS = [
    "B * S + 1",
    "ceil_div(S, 16) * 16",
    "max(B // 2, min(S, 3), 1)",
    "S / 2 + -B % 3",
    "2 ** (B % 5) << 1",
    "1 << (S - 1).bit_length()",
    "B if 2 < B <= S and mode == 'wide' else S or 1",
    "{'wide': 2, 'narrow': 1}[mode] * (B, S)[mode in ('narrow',)]",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
@given(B=st.integers(1, 100), S=st.integers(1, 100), mode=st.sampled_from(["wide", "narrow"]))
def test_an_expression_means_what_it_does_in_python(expression, B, S, mode):
    sizes = {"B": B, "S": S, "mode": mode}
    assert evaluate(expression, sizes) == int(eval(expression, {"ceil_div": ceil_div}, sizes))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_names_come_in_pythons_order(expression):
    in_python = compile(expression, "", "eval").co_names
    assert list(names_in(expression)) == [name for name in in_python if name in ("B", "S", "mode")]


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("B // (B - 3)", "no value at B=3: ZeroDivisionError"),
        ("B**B**B**B", "too large"),
        ("1 << 10**B**B", "too large"),
        ("B.__class__", "cannot be part of a size"),
        ("open('file')", "cannot be part of a size"),
        ("B +", "not a size"),
    ],
)
def test_an_expression_with_no_value_is_refused_at_once(expression, words):
    with pytest.raises(DefinitionError, match=words):
        evaluate(expression, {"B": 3})


def test_division_rounds_up():
    assert [ceil_div(number, 4) for number in (0, 1, 4, 5)] == [0, 1, 1, 2]
