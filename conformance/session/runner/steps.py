"""Words for the steps that a case takes away from an op's `around`, and for the lines that rule them out."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

import numpy as np

from conformance.cases.domains.base import source_of
from conformance.cases.domains.floats import Floats
from conformance.cases.domains.integers import Ints
from conformance.cases.domains.listed import OneOf, RowsOf
from conformance.cases.matches import two_tokens
from conformance.cases.probing import EXPANDED, FILLED, form_of, kind_of, parts_of
from conformance.cases.same_tensors import changing_scalar
from conformance.cases.space import Space
from conformance.session.runner.vetted_trials import example_behind
from conformance.spec.argument import Argument
from conformance.spec.case import LEFT_OUT, OFFSET, PRESENT, SLOTS, STRIDED, TWO_TOKENS, VARIANT, Case, is_edge_param
from conformance.spec.domain import Domain
from conformance.spec.expressions import evaluate, names_in
from conformance.spec.form import Change, Form
from conformance.spec.op import Op
from conformance.spec.text import listed

_EDGE_WORDS = {
    "padded": "has padding",
    "unsorted": "is not sorted",
    "new": "has values from its whole range",
    "lowest": "has its lowest value",
    "highest": "has its highest value",
    "repeats": "has repeats",
    "equal": "has one value throughout",
    "growing": "grows from one call to the next",
    "in-place": "agrees with the other indices in some places",
    "negated": "has the other sign",
    "large": "is 32 times as large",
    "zero-rows": "has rows of zeros",
    "sparse": "is mostly zeros",
    "outliers": "has outliers",
    "uneven": "has rows that are far larger than the others",
    "all": "is all set",
    "none": "is all clear",
    "most": "is mostly set",
    "one": "is set in one place",
    "all-but-one": "is clear in one place",
    "alike": "are all alike",
    "lone": "are alike but for one",
    PRESENT: "is given",
}
_LAYOUT_WORDS = {EXPANDED: "expanded, with a last stride of 0", FILLED: "one element, with every stride 0"}
_BEYOND_THE_RANGE = ("new", "lowest", "highest", "growing")


def in_words(space: Space, case: Case, param: str) -> str:
    op, value = space.op, case.params[param]
    if param in space.sizes:
        place = op.place_of(param) or param
        if (lengths := _lengths_at(space, case, place)) is None:
            return f"{param} is {value:,} (not {space.usual[param]:,})"
        return f"{place} is {lengths[0]:,} (not {lengths[1]:,})"
    if param == VARIANT and (scalar := changing_scalar(case.params)):
        return f"{scalar} changes from one call to the next, and the tensors do not"
    if param == VARIANT and (form := form_of(op, case)):
        return _form_in_words(op, form)
    if value == TWO_TOKENS:
        return f"{listed(list(two_tokens(op)))} have only two values"
    if param == VARIANT:
        word, name = parts_of(case.params)
        word = _LAYOUT_WORDS.get(word, word)
        return f"{name} is {word}" if name else f"the tensors are {word}"
    if is_edge_param(param):
        subject = "the slots" if param == SLOTS else param.removesuffix(":")
        if isinstance(domain := op.domains.get(subject), OneOf) and not op.named[subject].is_tensor:
            return f"{subject} is {domain.value_at(value)}"
        if str(value).isdigit():
            return f"{subject} has the value {value}"
        return f"{subject} {_EDGE_WORDS.get(value, f'is {value}')}"
    tensors = [each.name for each in _of_dtype(op, param)]
    return f"the floats are {value}" if param == "values" else f"{tensors[0] if tensors else param} is {value}"


def _form_in_words(op: Op, form: Form) -> str:
    if form.change is Change.LEFT_OUT:
        return f"{form.keep} is None"
    (first, axes), names = form.axes[0], listed(form.tensors)
    has, rank = "has" if len(form.tensors) == 1 else "have", len(op.named[first].shape or ())
    if form.mode:
        return f"{form.mode[0]} is {form.mode[1]!r}, with the axes of {names} in the order {list(axes)}"
    if form.change is Change.ONE:
        return f"{names} {has} length 1 on axis {axes[0]}, to be broadcast"
    if form.change is Change.SPLIT:
        return f"{names} {has} {rank + 1} axes, as axis {axes[0]} is split in two"
    return f"{names} {has} no axes" if len(axes) == rank else f"{names} {has} no axis {axes[0]}"


def _lengths_at(space: Space, case: Case, place: str) -> tuple[int, int] | None:
    """Return the length of an axis in the case, and its usual length. None where the data decides it."""
    name, _, axis = place.removesuffix("]").rpartition(".shape[")
    argument, usual = space.op.named[name or place], space.case(space.usual)
    expression = (argument.shape or ())[int(axis)] if name else argument.equals
    if usual is None or expression is None or not case.params.keys() >= set(names_in(expression)):
        return None
    return evaluate(expression, case.params), evaluate(expression, usual.params)


def _of_dtype(op: Op, param: str) -> list[Argument]:
    return [each for each in op.tensors if op.dtype_params.get(each.dtypes) == param]


def ruled_out_by(op: Op, case: Case, param: str) -> tuple[list[str], dict[str, Domain]]:
    """Return the entries of `keep`, and the domains, with which no case takes this step."""
    name = param.removesuffix(":")
    if param == VARIANT and (scalar := changing_scalar(case.params)):
        return [scalar], {}
    if param == VARIANT and (form := form_of(op, case)):
        return [form.keep], {}
    if case.params.get(param) == TWO_TOKENS:
        return list(two_tokens(op)), {}
    if param == VARIANT:
        is_layout, named = kind_of(case) in (STRIDED, OFFSET), parts_of(case.params)[1]
        return [f"{each.name}.strides" for each in op.forward.tensors if is_layout and named in ("", each.name)], {}
    if param in op.sizes:
        return [tie] if (tie := _tie_of(op, case, param)) else _places_that_fix(op, param), {}
    if param == "values":
        free = [each for each, domain in op.domains.items() if domain == Floats()]
        return [], {each: usual for each in free if (usual := op.usual_domain(each)) and usual != Floats()}
    if not is_edge_param(param):
        return [f"{each.name}.dtype" for each in _of_dtype(op, param)[:1]] or [param], {}
    if param == SLOTS:
        return [each for each in op.domains if isinstance(op.usual_domain(each), RowsOf)][:1], {}
    usual, edge = op.usual_domain(name), case.params[param]
    is_a_repeat = isinstance(usual, Ints) and usual.distinct and edge != "padded"
    edge = "new" if str(edge).isdigit() else edge
    if edge in _BEYOND_THE_RANGE and isinstance(op.domains[name], Ints) and op.examples and not is_a_repeat:
        given = np.asarray(example_behind(op).read()[name])
        low, high = int(given.min(initial=given.max(), where=given >= 0)), int(given.max())
        return [], {name: Ints(low, high if edge in ("new", "highest") else None, pad=getattr(usual, "pad", None))}
    if usual is None or isinstance(usual, RowsOf) or case.params[param] == PRESENT or not op.named[name].is_tensor:
        return [name], {}
    is_narrower = case.params[param] == LEFT_OUT or case.params[param] not in usual.edges(usual, True)
    return ([], {name: usual}) if is_narrower else ([name], {})


def _places_that_fix(op: Op, size: str) -> list[str]:
    """Return the entries of `keep` that hold a size fixed.

    A factor, or a number of spare columns, is no axis. It stays fixed only if all the sizes in its formula do.
    """
    place = op.place_of(size) or size
    if any(size in (*(each.shape or ()), each.equals) for each in op.arguments):
        return [place]
    formula = next((each for each in op.derived.values() if size in names_in(each)), "0")
    return list(dict.fromkeys([place, *filter(None, map(op.place_of, sorted(names_in(formula))))]))


def _tie_of(op: Op, case: Case, size: str) -> str | None:
    """Return an entry that keeps the size equal to its twin in another tensor, which is less than fixing it."""
    multiples = (name for name, each in op.derived.items() if each.partition(" * ")[2] == size)
    if (multiple := next(multiples, None)) and (op.around or {}).get(size) == 1:
        return " == ".join(op.place_of(each) or each for each in (multiple, op.derived[multiple].partition(" * ")[0]))
    other = next((each for each in Space(op).twins_of(size) if case.params[each] != case.params[size]), None)
    return " == ".join(op.place_of(each) or each for each in op.sizes if each in (size, other)) if other else None


class Front(Enum):
    """Where a user can state what is valid."""

    CHECK = auto()
    DECLARATION = auto()
    NOWHERE_YET = auto()


def front_of(op: Op) -> Front:
    return Front.NOWHERE_YET if op.capture else Front.CHECK if op.examples else Front.DECLARATION


def how_to_narrow(front: Front, keep: Sequence[str] = (), domains: Mapping[str, Domain] = {}) -> str:
    """Return a sentence that tells the user how to rule some inputs out, with the line to write."""
    if front is Front.NOWHERE_YET:
        return "To state what is valid, declare the op: `conformance new NAME --from` drafts it."
    stated = "{" + ", ".join(f"{source_of(name)}: {each!r}" for name, each in domains.items()) + "}"
    if front is Front.DECLARATION:
        parts = [*([f"domains={stated}"] if domains else []), *([f"narrow {listed(keep)}"] if keep else [])]
        return f"If that is not valid, change the declaration: {', and '.join(parts) or 'narrow its domains'}."
    parts = [
        *([f"keep={source_of(list(dict.fromkeys(keep)))}"] if keep else []),
        *([f"domains={stated}"] if domains else []),
    ]
    return (
        f"If that is not valid, pass {', '.join(parts)}." if parts else "State what is valid with `keep` or `domains`."
    )
