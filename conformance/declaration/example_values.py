"""The properties that the values of example calls show."""

from dataclasses import replace

from conformance.declaration.example_floats import floats_in
from conformance.declaration.example_integers import integers_in
from conformance.declaration.example_relations import formula_for, relations_in, with_neighbours
from conformance.model.dtypes import is_float
from conformance.model.expressions import names_in
from conformance.model.pattern import Integers, Pattern


def with_values(pattern: Pattern) -> Pattern:
    first = pattern.examples[0]
    tensors = [name for name in pattern.axes if name not in pattern.kept and name not in pattern.equals]
    floats = {name: floats_in(pattern.arrays_of(name)) for name in tensors if is_float(first[name].dtype)}
    names = [name for name in tensors if first[name].dtype.kind in "iu" and first[name].size]
    formulas = {name: formula for name in names if (formula := formula_for(pattern, name, names))}
    # Of two tensors that give each other, the first is kept as data.
    formulas = {name: formula for name, formula in formulas.items() if formula.lengths not in formulas}
    integers: dict[str, Integers] = {}
    for name in names:
        if name not in formulas:
            integers[name] = with_neighbours(pattern, name, integers_in(pattern, name), integers, names)
    summed = [name for each in (*pattern.measured.values(), *pattern.equals.values()) for name in names_in(each)]
    for name in integers.keys() & {*summed, *(each.lengths for each in formulas.values())}:
        # Lengths differ from each other only by chance.
        integers[name] = replace(integers[name], is_distinct=False, apart_from=None)
    for name, form in list(integers.items()):
        if form.filled_by and (lengths := form.filled_by[0]) in integers:
            bound = f"{pattern.axes[name][1] or first[name].shape[1]} * {form.filled_by[1]}"
            integers[lengths] = replace(integers[lengths], bounds=(bound,), is_distinct=False, apart_from=None)
    pattern = replace(pattern, floats=floats, integers=integers, formulas=formulas)
    return replace(pattern, relations=list(relations_in(pattern)))
