"""Learning how a reference treats its inputs, by running it on altered ones.

The altered inputs may break the op's contract. A reference that raises on them has simply shown nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from conformance.cases.stream import Stream
from conformance.judge.comparison.calibration import LEAST_MASK, half_ulp, widen
from conformance.judge.oracles.noise import Perturb, Run
from conformance.spec.call import Outputs
from conformance.spec.dtypes import FLOAT32, FLOAT64, Array, DType, convert
from conformance.spec.errors import DefinitionError

_SMALL_CHANGE = 1 + 2.0**-12
_UNCHANGED = 2.0**-32
_SPARSE_RUNS = 2
# Of the fewest terms that count as a long sum, about this many are changed in each sparse run.
_TERMS_CHANGED = 8
# A signalling NaN has all exponent bits set and the top bit of its mantissa clear. Arithmetic sets that bit.
_SIGNALLING_NAN, _KIND_BITS = np.uint64(0x7FF0_0000_0000_0000), np.uint64(0xFFF8_0000_0000_0000)


@dataclass(frozen=True)
class Probed:
    """A reference on one set of inputs."""

    run: Run
    truth: Outputs
    inputs: Mapping[str, Array]  # the float tensors that it reads, under the names that `run` gives them
    further_runs: Sequence[Outputs] = ()  # other results that a correct kernel could give
    narrowed_runs: Callable[[], Iterable[tuple[str, Array]]] = tuple  # outputs, had each step been in float32
    native: Callable[[], Outputs] = dict  # the outputs where each input has its own dtype

    def altered(self, alter: Callable[[str, Array], Array], names: Sequence[str] | None = None) -> Outputs:
        """The outputs that keep their shape when some inputs, in float64, are altered."""

        def perturb(name: str, array: Array, precision: DType) -> Array:
            wide = widen(array, FLOAT64)
            return np.asarray(alter(name, wide)) if name in (self.inputs if names is None else names) else wide

        return self.attempt(perturb)

    def attempt(self, perturb: Perturb) -> Outputs:
        try:
            outputs = self.run(perturb)
        except DefinitionError:
            return {}
        return {
            name: array
            for name, array in outputs.items()
            if name in self.truth and array.shape == self.truth[name].shape
        }


def mirrored(probed: Probed) -> list[Outputs]:
    """The outputs with every signed input negated, and with the first alone, as two signs cancel in a product.

    A function such as SiLU is tiny on one side of zero because large terms cancel. The other side shows their size.
    """
    signed = [name for name, array in probed.inputs.items() if _has_negative_values(array)]
    counts = dict.fromkeys((len(signed), 1) if signed else ())
    return [probed.altered(lambda _, array: np.negative(array, out=array), signed[:count]) for count in counts]


def long_sums(probed: Probed, fewest_terms: int) -> dict[str, Array]:
    """By output, the elements that depend on many inputs: they move whichever few of the inputs are changed."""
    summed = {name: np.ones(array.shape, bool) for name, array in probed.truth.items()}
    stream, large = Stream("sparse"), [name for name, array in probed.inputs.items() if array.size >= fewest_terms]
    if not large:
        return summed

    def change_a_few(name: str, array: Array) -> Array:
        is_changed = stream.bytes(array.size).reshape(array.shape) < 256 * _TERMS_CHANGED // fewest_terms
        # A zero is a term too, as in the sum of a softmax.
        return np.where(is_changed, np.where(array == 0, _SMALL_CHANGE - 1, array * _SMALL_CHANGE), array)

    for _ in range(_SPARSE_RUNS):
        for name, array in probed.altered(change_a_few, large).items():
            summed[name] &= array != probed.truth[name]
    return summed


def cancelled_inputs(probed: Probed) -> dict[str, list[str]]:
    """By output, the inputs with rows of one element that have no effect on it.

    Such a row is its own mean and its own maximum, so a nudge cancels exactly. A kernel's rounding does not.
    """
    cancelled: dict[str, list[str]] = {}
    for name in (name for name, array in probed.inputs.items() if array.ndim and array.shape[-1] == 1):
        for output, array in probed.altered(lambda _, array: array * _SMALL_CHANGE, [name]).items():
            if np.array_equal(array, probed.truth[output]):
                cancelled.setdefault(output, []).append(name)
    return cancelled


def with_zeros_rounded(probed: Probed) -> Iterator[Outputs]:
    """Yield the outputs with the zeros of an input moved, for each input that can be shifted with no effect.

    A kernel may shift such an input, as a stable variance does. Its zeros are then rounded like its other values.
    """
    for name, array in probed.inputs.items():
        others = np.abs(array[array != 0].astype(FLOAT64)) if not array.all() else np.zeros(0)
        if not others.size or not others.max() < LEAST_MASK:
            continue
        typical = np.asarray(np.median(others))
        shifted = _shifted(probed, name, typical)
        same = [x for x, each in shifted.items() if np.allclose(each, probed.truth[x], _UNCHANGED, _UNCHANGED)]
        if same:
            moves = (array == 0) * half_ulp(typical, FLOAT32) * Stream("zeros", name).signed_fractions(array.shape)
            yield {x: each for x, each in _shifted(probed, name, moves).items() if x in same}


def _shifted(probed: Probed, name: str, by: Array) -> Outputs:
    return probed.altered(lambda _, array: array + by, [name])


def possible_copies(probed: Probed, dtypes: Mapping[str, DType]) -> dict[str, Array]:
    """By output, the elements whose truth needs no rounding. It takes no run to find them."""
    with np.errstate(all="ignore"):
        fits = {
            name: convert(probed.truth[name], dtype).astype(FLOAT64) == probed.truth[name]
            for name, dtype in dtypes.items()
        }
    return {name: each for name, each in fits.items() if probed.inputs and (each & (probed.truth[name] != 0)).any()}


def copied_elements(probed: Probed, dtypes: Mapping[str, DType]) -> dict[str, Array]:
    """By output, the elements that the reference keeps or copies from an input, with no arithmetic on them.

    Each input element is replaced by a signalling NaN that holds its position. Only a copy stays signalling.
    """
    if not (candidates := possible_copies(probed, dtypes)):
        return {}
    starts = dict(zip(probed.inputs, np.cumsum([1, *(array.size for array in probed.inputs.values())]), strict=False))
    marked = probed.altered(lambda name, array: marks(array, int(starts[name])))
    copies = {}
    for name in (name for name in candidates if name in marked and marked[name].dtype == FLOAT64):
        words = np.ascontiguousarray(marked[name]).view(np.uint64).reshape(marked[name].shape)
        is_copy = ((words & _KIND_BITS) == _SIGNALLING_NAN) & (words != _SIGNALLING_NAN)
        sources = _values_at((words[is_copy] - _SIGNALLING_NAN).astype(np.int64), probed.inputs, starts)
        # A reference that chooses by value has chosen otherwise among NaNs, and its choices are no plain copies.
        if np.array_equal(sources, probed.truth[name][is_copy], equal_nan=True):
            copies[name] = is_copy & candidates[name]
    return copies


def marks(array: Array, start: int) -> Array:
    """Signalling NaNs that count up from `start`, which is at least 1."""
    positions = np.arange(start, start + array.size, dtype=np.uint64)
    return np.asarray(positions + _SIGNALLING_NAN).view(FLOAT64).reshape(array.shape)


def _values_at(positions: Array, inputs: Mapping[str, Array], starts: Mapping[str, int]) -> Array:
    values = np.full(positions.shape, np.nan)
    for name, array in inputs.items():
        inside = (positions >= starts[name]) & (positions < starts[name] + array.size)
        with np.errstate(invalid="ignore"):
            values[inside] = array.reshape(-1)[positions[inside] - starts[name]].astype(FLOAT64)
    return values


def _has_negative_values(array: Array) -> bool:
    with np.errstate(invalid="ignore"):
        return bool((array.reshape(-1)[:: 1 + array.size // 4096].astype(FLOAT64) < 0).any())
