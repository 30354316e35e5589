"""The domains of float tensors, and of masks."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from conformance.cases.domains.floats import Floats, Rows, Triangle
from conformance.cases.domains.listed import OneOf
from conformance.infer.guess import Guess
from conformance.spec.dtypes import FLOAT64, Array, convert, float_format, is_float

_SHOWN = "as in the examples"
# Fewer values than this may have any property by chance.
_PLAINLY = 8
_FEW_VALUES = 4
_ROOM = 16
_MASK = 1e4
SAVED = "the reference does not read {}, so the kernel may rely on how that follows from the other floats"


def saved_tensors(guess: Guess) -> list[str]:
    """Return the floats that only the kernel reads, as a backward pass reads what the forward pass saved."""
    unread = guess.hints.unused - guess.hints.unused_by_kernel - guess.written - guess.scratch
    names = [name for name in guess.open_tensors(is_float) if name in unread]
    return [name for name in names if len(np.unique(guess.tensors[name])) > 1]


def state_triangles(guess: Guess) -> None:
    for name in guess.open_tensors(lambda dtype: dtype.kind == "b" or is_float(dtype)):
        array = guess.tensors[name]
        if array.ndim < 2 or not 3 <= array.shape[-2] <= array.shape[-1]:
            continue
        for upper, shift in ((False, 0), (False, -1), (True, 0), (True, 1)):
            inside = Triangle(Floats(), 0, shift, upper).sides(array.shape)
            fills, values = np.unique(array[..., ~inside]), array[..., inside]
            if len(fills) == 1 and not (values == fills[0]).any():
                own = (
                    OneOf(values.flat[0].item()) if values.min() == values.max() else _range_of(values.astype(FLOAT64))
                )
                guess.state(name, Triangle(own, fills[0].item(), shift, upper), _SHOWN)
                break


def state_floats(guess: Guess) -> None:
    for name in guess.open_tensors(is_float):
        with np.errstate(all="ignore"):
            arrays = [call[name].astype(FLOAT64) for call in guess.calls]
        values = np.concatenate([each.reshape(-1) for each in arrays])
        kinds = np.unique(values[:: 1 + values.size // 4096]) if values.size else values
        is_mask = not (np.abs(values) < _MASK).all() and (not np.isfinite(values).all() or len(kinds) <= _FEW_VALUES)
        if not values.size or is_mask or name in guess.hints.unused:
            guess.keep_rows(name, "a mask, or nothing that the reference reads")
        elif values.size >= _PLAINLY and (1 < len(kinds) <= _FEW_VALUES or _are_powers_of_two(kinds)):
            guess.state(name, OneOf(*kinds.tolist()), _SHOWN)
        elif rule := _rule_of_rows(arrays, 4 * 2.0 ** -float_format(guess.tensors[name].dtype).mantissa_bits + 1e-5):
            guess.state(
                name, Rows(rule, _range_of(values) if rule.startswith(("equal", "sorted")) else Floats()), _SHOWN
            )
        else:
            _state_range(guess, name, values)


def _are_powers_of_two(values: Array) -> bool:
    return len(values) > 2 and bool((np.abs(np.frexp(values)[0]) == 0.5).all())


def _rule_of_rows(arrays: Sequence[Array], tolerance: float) -> str | None:
    if not all(each.ndim and each.shape[-1] > 1 for each in arrays) or arrays[0].min() == arrays[0].max():
        return None
    half, steps = arrays[0].shape[-1] // 2, np.diff(arrays[0])
    with np.errstate(all="ignore"):
        tests: dict[str, Callable[[Array], object]] = {
            "sum to 1": lambda rows: (rows >= 0).all() and (np.abs(rows.sum(-1) - 1) <= tolerance).all(),
            "length 1": lambda rows: (np.abs(np.square(rows).sum(-1) - 1) <= 2 * tolerance).all(),
            "log-probabilities": lambda rows: (np.abs(np.exp(rows).sum(-1) - 1) <= 8 * tolerance).all(),
            "equal halves": lambda rows: np.array_equal(rows[..., :half], rows[..., half:]),
            "equal pairs": lambda rows: np.array_equal(rows[..., ::2], rows[..., 1::2]),
            # Even steps are `arange`, which is a usual way to fill an example.
            "sorted": lambda rows: (
                rows.size >= _PLAINLY and (np.diff(rows) >= 0).all() and np.ptp(steps) > tolerance * np.ptp(rows)
            ),
        }
        return next((rule for rule, holds in tests.items() if all(map(holds, arrays))), None)


def _state_range(guess: Guess, name: str, values: Array) -> None:
    low, high = float(values.min()), float(values.max())
    usual = _range_of(values)
    if low == high == 0 and not _takes(guess, name, -1.0) and _takes(guess, name, 1.0):
        return guess.state(name, Floats(0.0, float(_ROOM)), "the reference takes no negative ones", Floats(0.0, 1.0))
    if low < 0 < high or low == high == 0:
        if low and _is_finite_only_nearby(guess, name):
            return guess.state(name, usual, "the reference is not finite further out")
        return guess.state(name, Floats(), usual=usual)
    near, far = sorted((abs(low), abs(high)))
    if not _is_a_usual_filling(values):
        is_a_share = 0.5 < far <= 1 and near < far
        least, most = _rounded(near / _ROOM), 1.0 if is_a_share else _rounded(far * _ROOM)
        # Zero switches a threshold off, and a reference that tests a factor may have a path for zero.
        is_a_switch = any(each is not None for each in guess.hints.compared.get(name, ()))
        least = 0.0 if (is_a_switch or _is_a_threshold(guess, name)) and _takes(guess, name, 0.0) else least
        valid, reason = Floats(least, most) if high > 0 else Floats(-most, -least or 0.0), f"of one sign, {_SHOWN}"
    elif _is_a_threshold(guess, name):
        valid, reason = usual, "it is only compared with"
    else:
        takes_zero, takes_negative, takes_large = (_takes(guess, name, value) for value in (0.0, -far, far * _ROOM))
        if takes_zero and takes_negative and takes_large:
            return guess.state(name, Floats(), usual=usual)
        least = 0.0 if takes_zero else _rounded(far / _ROOM**2)
        valid, reason = Floats(least, _rounded(far * _ROOM) if takes_large else far), "the reference takes no others"
        usual = Floats(max(least, _rounded(near)), _rounded(far) if takes_large else far) if near < far else usual
    usual = Floats(max(usual.low, valid.low), min(usual.high, valid.high))  # type: ignore[type-var]
    return guess.state(name, valid, reason, usual)


def _is_a_usual_filling(values: Array) -> bool:
    """Return whether the values look like `ones`, `rand` or `arange`.

    Those say nothing about the sign. Other values that keep away from zero were made to.
    """
    low, high = values.min(), values.max()
    is_uniform = low >= 0 and 0.5 < high <= 1 and low <= 3 / values.size and 1 - high <= 3 / values.size
    # Round numbers were typed.
    is_uniform &= not np.allclose(values, values.round(2), rtol=2.0**-20, atol=0)
    is_even = values.size > 2 and np.ptp(np.diff(values)) <= 1e-3 * (high - low) and low <= (high - low) / 2
    return bool(low == high == 1 or (is_uniform and values.size > 2) or (is_even and low < high))


def _takes(guess: Guess, name: str, value: float) -> bool:
    array = guess.tensors[name]
    return not guess.run({name: convert(np.full(array.shape, value), array.dtype)}).rejection


def _is_finite_only_nearby(guess: Guess, name: str) -> bool:
    array = guess.tensors[name]
    return bool(guess.run({name: convert(array.astype(FLOAT64) * 2, array.dtype)}).rejection)


def _is_a_threshold(guess: Guess, name: str) -> bool:
    """Return whether a small tensor is only compared with, as a row's top-p is, or a sample that was drawn for it."""
    array = guess.tensors[name]
    is_small = 4 * array.size <= max(each.size for each in guess.tensors.values())
    return is_small and not guess.has_effect({name: convert(array.astype(FLOAT64) * (1 - 2.0**-7), array.dtype)})


def _range_of(values: Array) -> Floats:
    low, high = float(values.min()), float(values.max())
    if low == high:
        return Floats(-1.0, 1.0) if not low else Floats(*sorted((_rounded(low / 2), _rounded(low * 1.5))))
    if low < 0 < high:
        reach = _rounded(max(-low, high))
        return Floats(-reach, reach)
    return Floats(_rounded(low), _rounded(high)) if _rounded(low) < _rounded(high) else Floats(low, high)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}") if math.isfinite(value) else value
