"""The rest of a signature: sibling dtypes, optional tensors, and the shapes of the results."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from conformance.cases.domains.floats import Floats
from conformance.cases.domains.listed import Flags, OneOf
from conformance.cases.stream import Stream
from conformance.infer.guess import Guess, is_integer
from conformance.infer.scalars import ODD_SCALE, keeps_results
from conformance.judge.comparison.calibration import coarsest
from conformance.judge.comparison.stated import are_close
from conformance.judge.oracles.vetting import Answer
from conformance.spec.argument import Argument
from conformance.spec.call import Arguments
from conformance.spec.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, DType, as_dtype, convert, is_float
from conformance.spec.expressions import evaluate, value_of
from conformance.spec.sizes import Size

_TENSOR = re.compile("Tensor|[aA]rray")
_INT32, _INT64 = as_dtype("int32"), as_dtype("int64")
_SIBLINGS: dict[DType, tuple[DType, ...]] = {
    FLOAT16: (FLOAT32, BFLOAT16),
    BFLOAT16: (FLOAT32, FLOAT16),
    FLOAT32: (FLOAT16, BFLOAT16),
    FLOAT64: (FLOAT32,),
    _INT32: (_INT64,),
    _INT64: (_INT32,),
}


def state_dtypes(guess: Guess, kept: Collection[str], left_out: Collection[DType]) -> dict[str, tuple[DType, ...]]:
    """Give the narrowest floats, and the commonest integers, their siblings. Return the dtypes of each result."""
    usual = _native(guess, guess.given)
    results: dict[str, tuple[DType, ...]] = {
        name: (dtype,) for name, dtype in guess.vetter.usual.dtypes.items() if name not in guess.tensors
    }
    present = [each.dtype for each in guess.tensors.values() if each.dtype in _SIBLINGS]
    floats, integers = (
        sorted(filter(is_float, present), key=lambda each: each.itemsize),
        list(filter(is_integer, present)),
    )
    for dtype in (*floats[:1], *sorted(integers, key=integers.count)[-1:]):
        names = [name for name, each in guess.dtypes.items() if each == (dtype,)]
        # Nothing says whether an integer result follows the dtype of the indices.
        gives_integers = is_integer(dtype) and any(is_integer(each[0]) for each in results.values())
        if (
            usual.rejection
            or gives_integers
            or not set(names).isdisjoint(kept)
            or not all(_fits_either(guess, name) for name in names)
        ):
            continue
        wanted = [each for each in _SIBLINGS[dtype] if each not in left_out]
        if is_float(dtype) and guess.saved:
            # What was saved fits the other floats only as closely as their dtype rounds.
            wanted = [each for each in wanted if coarsest([dtype, each]) == each]
        alike = [name for name, each in results.items() if each == (dtype,)]
        following = _results_that_follow(guess, names, alike, wanted[0]) if wanted else []
        siblings = [each for each in wanted if _takes(guess, usual, names, following, each)]
        guess.dtypes |= dict.fromkeys(names, (dtype, *siblings))
        results |= dict.fromkeys(following, (dtype, *siblings))
    return results


def _fits_either(guess: Guess, name: str) -> bool:
    high = guess.domains[name].high if name in guess.domains else None
    array = guess.tensors.get(name, np.zeros(0))
    return (
        is_float(guess.dtypes[name][0])
        or max(high if isinstance(high, int) else 0, np.abs(array).max(initial=0)) < 1 << 27
    )


def _native(guess: Guess, arguments: Arguments) -> Answer:
    query = replace(guess.vetter.query(arguments), is_quick=True, is_native=True, returned_dtypes={})
    return guess.vetter.with_rejection(guess.vetter.ask([query])[0])


def _in_dtype(guess: Guess, names: list[str], dtype: DType) -> Answer:
    return _native(guess, {**guess.given, **{x: convert(guess.tensors[x], dtype) for x in names if x in guess.tensors}})


def _results_that_follow(guess: Guess, names: list[str], alike: list[str], dtype: DType) -> list[str]:
    """Return those results in the tensors' dtype that must change with it.

    Beside one that does, another may stay in float32, as statistics do. If none does, that may be an accident.
    """
    dtypes = _in_dtype(guess, names, dtype).dtypes if len(alike) > 1 else {}
    return [name for name in alike if dtypes.get(name) == dtype] or alike


def _takes(guess: Guess, usual: Answer, names: list[str], following: list[str], dtype: DType) -> bool:
    """Return whether the reference takes the tensors in `dtype`, with like results that follow that dtype.

    A native reference may also take it without a word, and misread its bytes.
    """
    answer = _in_dtype(guess, names, dtype)
    results = {name: each for name, each in usual.dtypes.items() if name not in guess.tensors}
    wanted = {name: dtype if name in following else each for name, each in results.items()}
    if answer.rejection or {name: answer.dtypes.get(name) for name in results} != wanted:
        return False
    pairs = [(usual.outputs[name], answer.outputs.get(name)) for name in usual.outputs]
    if is_integer(dtype):
        return all(other is not None and are_close(one, other.astype(one.dtype)) for one, other in pairs)
    return all(other is not None and _resembles(one, other) for one, other in pairs if is_float(one.dtype))


def _resembles(one: Array, other: Array) -> bool:
    with np.errstate(all="ignore"):
        one, other = one.astype(FLOAT64), other.astype(FLOAT64)
        return one.shape == other.shape and (
            not one.size or np.isclose(one, other, 0.2, 0.05 * np.median(np.abs(one))).mean() > 0.5
        )


def state_optional(guess: Guess, kept: Collection[str]) -> None:
    """Let arguments be None, or give values to those that are.

    Only the source of the reference can show that None is meant: `x[None]` is valid NumPy too.
    """
    for name in guess.hints.may_be_none:
        if name in kept or name not in guess.example:
            continue
        value = guess.example[name]
        if value is None:
            _fill_in(guess, name)
        elif (
            not guess.is_read(name)
            and name not in guess.scalars
            and keeps_results(guess, {name: None}, guess.run({name: None}))
        ):
            if name in guess.tensors:
                guess.optional |= {name} - guess.outs
            elif isinstance(domain := guess.domains.get(name), OneOf):
                guess.state(name, OneOf(*domain.values, None))


def _fill_in(guess: Guess, name: str) -> None:
    """Give values to an argument that is None, if the reference takes one form of it and no other."""
    annotation = guess.hints.annotations.get(name, "")
    if re.search(r"\bfloat\b", annotation) and not _TENSOR.search(annotation):
        is_taken = keeps_results(guess, {name: ODD_SCALE}, guess.run({name: ODD_SCALE}))
        return guess.state(name, OneOf(None, ODD_SCALE)) if is_taken else None
    floats = [each.dtype for each in guess.tensors.values() if is_float(each.dtype)]
    shapes = {
        tuple(each)
        for axes in guess.axes.values()
        for each in (axes, axes[:1], axes[-1:], axes[1:2], axes[:2], axes[-2:])
    }
    fitting: list[tuple[tuple[str, ...] | None, DType]] = []
    of_tensors = sorted(each for each in shapes if each and "1" not in each)
    is_an_integer = re.search(r"\bint\b", annotation)
    for shape in of_tensors if _TENSOR.search(annotation) else [None, *([] if is_an_integer else of_tensors)]:
        dtypes = [] if shape is None else [*floats[:1], as_dtype(bool)]
        for dtype in dtypes or [_INT64]:
            fractions = Stream(name).signed_fractions(tuple(int(guess.value_in(each)) for each in shape or ()))
            value = 3 if shape is None else fractions > -0.5 if dtype.kind == "b" else convert(fractions, dtype)
            answer = guess.run({name: value})
            is_alike = answer.shapes == guess.vetter.usual.shapes and keeps_results(guess, {name: value}, answer)
            if is_alike and guess.has_effect({name: value}, answer):
                fitting.append((shape, dtype))
                break
    takes_a_number = (None, _INT64) in fitting
    if len(fitting) > 1:
        fitting = [(shape, dtype) for shape, dtype in fitting if _fits_unequal_sizes(guess, name, shape, dtype)]
    if len(fitting) > 1:
        fitting = [(shape, dtype) for shape, dtype in fitting if shape and _is_checked_by_kernel(guess, name, shape)]
    if len(fitting) != 1 and takes_a_number and name in guess.hints.shapes.operands:
        fitting = [(None, _INT64)]
    if len(fitting) != 1:
        return None
    ((shape, dtype),) = fitting
    if shape is None:
        return guess.state(name, OneOf(None, 3, 16))
    guess.axes[name], guess.dtypes[name] = list(shape), (dtype,)
    guess.state(name, Flags(0.75) if dtype.kind == "b" else Floats(-1.0, 1.0), "the only shape that fits")
    guess.usual[name] = None
    return guess.optional.add(name)


def _is_checked_by_kernel(guess: Guess, name: str, shape: Sequence[str]) -> bool:
    """Return whether the kernel's source expects this shape. The reference broadcasts a bias as well as a residual."""
    shapes = guess.hints.shapes
    alike = [each for each, axes in guess.axes.items() if axes == list(shape)]
    return (name, len(shape)) in shapes.ranks or any((name, each) in shapes.same_shape for each in alike)


def _fits_unequal_sizes(guess: Guess, name: str, shape: Sequence[str] | None, dtype: DType) -> bool:
    """Return whether the reference still takes this shape where no two sizes are equal by chance."""
    free = {size: each for size in guess.free_sizes() if isinstance(each := guess.sizes[size], Size)}
    steps = {size: guess.lengths[size] + number * free[size].multiple_of for number, size in enumerate(free, 1)}
    if shape is None or not isinstance(made := guess.case_of(steps), tuple):
        return True
    params, arguments = made
    lengths = [int(value_of(each, {**guess.known_in(arguments), **params})) for each in shape]
    return not guess.run({**arguments, name: np.ones(lengths, dtype)}).rejection


def returned_shape(guess: Guess, result: Argument) -> tuple[str, ...] | None:
    """Return the sizes that a result has had in every call, or None."""
    seen = [({**guess.lengths, **sizes}, shapes[result.name]) for sizes, shapes in guess.seen if result.name in shapes]
    usual = guess.vetter.usual.shapes.get(result.name)
    if usual is None or any(len(shape) != len(usual) for _, shape in seen):
        return None
    seen.append((guess.lengths, usual))
    axes = [
        next(
            (
                each
                for each in _forms(guess.lengths, length)
                if all(evaluate(each, sizes) == shape[axis] for sizes, shape in seen)
            ),
            "",
        )
        for axis, length in enumerate(usual)
    ]
    return tuple(axes) if all(axes) else None


def _forms(sizes: Mapping[str, int], length: int) -> Iterator[str]:
    yield from (size for size in sizes if sizes[size] == length > 1)
    yield str(length)
    yield from (size for size in sizes if sizes[size] == length)
    forms = [form.format(size) for size in sizes for form in ("{} + 1", "{} - 1", "{} // 2", "2 * {}")]
    forms += [form.format(*pair) for pair in itertools.permutations(sizes, 2) for form in ("{} * {}", "{} + {}")]
    yield from (each for each in forms if evaluate(each, sizes) == length)
