"""Putting a failed comparison into words: how many, where, how wrong, and what the wrong elements look like."""

from collections.abc import Mapping, Sequence

import numpy as np

from conformance.judge.comparison.diagnosis import is_same_where
from conformance.judge.comparison.verdict import Verdict
from conformance.spec.dtypes import FLOAT64, Array, float_format, is_float

_FEWEST_FOR_A_PATTERN = 2


def describe(
    name: str, actual: Array, verdict: Verdict, axes: Sequence[str] | None = None, lookalikes: Mapping[str, Array] = {}
) -> str:
    """Return the message for a failed comparison.

    `lookalikes` holds arrays that the wrong elements may equal, each under the words for that.
    """
    if verdict.shares is None or verdict.expected is None:
        return verdict.problem or ""
    wrong = np.asarray(verdict.shares > 1)
    count = int(wrong.sum())
    place = locate(wrong, axes)
    lines = [f"{count:,} of {wrong.size:,} elements {'differs' if count == 1 else 'differ'}{place}."]
    first, worst = int(wrong.argmax()), _worst(actual, verdict.expected, verdict.shares, wrong)
    lines.append(f"{'First and worst' if first == worst else 'First'}: {_element(name, actual, verdict, first)}.")
    if worst != first:
        lines.append(f"Worst: {_element(name, actual, verdict, worst)}.")
    if look := _appearance(actual, verdict.expected, wrong, lookalikes):
        lines.append(f"{'It is' if count == 1 else 'All of them are'} {look}.")
    return "\n".join(lines)


def locate(wrong: Array, axes: Sequence[str] | None) -> str:
    """Return where the wrong elements are, such as ", all at B >= 64 (of 70) and T=0", or "" if they are everywhere."""
    stated = axes if axes is not None and len(axes) == wrong.ndim else ["0"] * wrong.ndim
    names = [f"axis {axis}" if name.isdigit() else name for axis, name in enumerate(stated)]
    places = []
    for axis, name in enumerate(names):
        hit = np.flatnonzero(wrong.any(axis=tuple(other for other in range(wrong.ndim) if other != axis)))
        if place := _place_on_axis(name, hit, wrong.shape[axis]):
            places.append(place)
    return f", {'at' if wrong.sum() == 1 else 'all at'} {' and '.join(places)}" if places else ""


def _place_on_axis(name: str, hit: Array, length: int) -> str | None:
    if len(hit) in (0, length):
        return None
    low, high = int(hit[0]), int(hit[-1])
    if low == high:
        return f"{name}={low}" + (" (the last)" if low == length - 1 else "")
    if len(hit) >= 6 and (step := int(np.gcd.reduce(np.diff(hit)))) > 1:
        return f"{name} % {step} = {low % step}"
    # Scattered errors leave gaps at the ends too, so an end counts only when its gap is well past the usual one.
    usual_gap = 3 * ((high - low) / (len(hit) - 1) - 1)
    starts_late, ends_early = low > usual_gap, length - 1 - high > usual_gap
    if starts_late and ends_early:
        return f"{name}={low}..{high} (of {length})"
    if starts_late or ends_early:
        return f"{name} >= {low} (of {length})" if starts_late else f"{name} <= {high} (of {length})"
    return None


def _worst(actual: Array, expected: Array, shares: Array, wrong: Array) -> int:
    candidates = np.flatnonzero(wrong & (shares == shares.max()))
    with np.errstate(all="ignore"):
        errors = np.abs(actual.flat[candidates].astype(FLOAT64) - expected.flat[candidates].astype(FLOAT64))
    return int(candidates[errors.argmax()])


def _element(name: str, actual: Array, verdict: Verdict, position: int) -> str:
    assert verdict.expected is not None and verdict.shares is not None
    index = f"[{', '.join(map(str, np.unravel_index(position, actual.shape)))}]" if actual.ndim else ""
    found, expected = actual.flat[position], verdict.expected.flat[position]
    if not is_float(actual.dtype):
        return f"{name}{index} is {found}, expected {expected}"
    digits = float_format(actual.dtype).mantissa_bits * 3 // 10 + 3
    text = f"{name}{index} is {float(found):.{digits}g}, expected {float(expected):.{digits}g}"
    if verdict.limit is not None and np.isfinite(float(expected)):
        text += f" ± {float(np.broadcast_to(verdict.limit, actual.shape).flat[position]):.2g}"
    share = float(verdict.shares.flat[position])
    return text + (f" ({share:.3g} times the limit)" if np.isfinite(share) else "")


def _appearance(actual: Array, expected: Array, wrong: Array, lookalikes: Mapping[str, Array]) -> str | None:
    found = actual[wrong]
    for words, other in lookalikes.items():
        if is_same_where(wrong, actual, other):
            return words
    if actual.dtype.kind == "b":
        return None
    with np.errstate(all="ignore"):
        wide = found.astype(FLOAT64)
        for words, test in (("NaN", np.isnan(wide)), ("infinite", np.isinf(wide)), ("zero", wide == 0)):
            if test.all():
                return words
        if is_float(actual.dtype):
            return _constant_factor(wide / expected[wrong].astype(FLOAT64), float_format(actual.dtype).mantissa_bits)
        return _integer_relation(found.astype(np.int64), expected[wrong].astype(np.int64))


def _constant_factor(ratios: Array, mantissa_bits: int) -> str | None:
    if len(ratios) <= _FEWEST_FOR_A_PATTERN or not np.isfinite(ratios).all():
        return None
    factor = float(np.median(ratios))
    spread = np.abs(ratios - factor).max()
    steady = spread <= abs(factor) * max(2.0 ** (2 - mantissa_bits), 1e-3) and spread < abs(factor - 1) / 4
    return f"{factor:.4g} times the expected value" if steady else None


def _integer_relation(found: Array, expected: Array) -> str | None:
    offsets = found - expected
    if (np.abs(offsets) == 1).all():
        return "off by one" + (f" ({int(offsets[0]):+})" if (offsets == offsets[0]).all() else "")
    for narrow in (np.int32, np.uint32, np.int16, np.uint16, np.int8):
        if (expected.astype(narrow) == found).all():
            return f"the expected value cut to {np.dtype(narrow)}"
    if len(found) >= _FEWEST_FOR_A_PATTERN and (offsets == offsets[0]).all():
        return f"off by {int(offsets[0]):+}"
    if len(found) >= _FEWEST_FOR_A_PATTERN and expected[0] and (found == found[0] // expected[0] * expected).all():
        return f"{int(found[0] // expected[0])} times the expected value"
    return None
