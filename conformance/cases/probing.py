"""Inputs that a declaration does not promise to take: other layouts, empty tensors, and values that are not finite.

Each such case has a variant such as `strided`, `empty=B` or `nan=logits`.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from conformance.cases.domains.floats import Floats
from conformance.cases.stream import Stream
from conformance.spec.argument import Argument, Role, Trait
from conformance.spec.case import BROADCAST, EMPTY, FORM, NONFINITE, OFFSET, PROBE_KINDS, STRIDED, VARIANT, Case
from conformance.spec.dtypes import Array, is_float
from conformance.spec.errors import DefinitionError
from conformance.spec.expressions import names_in
from conformance.spec.form import Form
from conformance.spec.op import Op

CHANNELS_LAST = "channels-last"
#: Layouts that one tensor gets alone, because a kernel may take the strides of one tensor for all.
LONE_LAYOUTS = ("transposed", "sliced", "padded", CHANNELS_LAST)
EXPANDED, FILLED = "expanded", "filled"
#: By layout, the axes that have a stride of 0. A shared bias is such a tensor, and so is the gradient of a sum.
ZERO_STRIDES = {BROADCAST: slice(0, 1), EXPANDED: slice(-1, None), FILLED: slice(None)}
_VALUES = {"nan": np.nan, "inf": np.inf, "-inf": -np.inf}
_MASKED_ROWS = "-inf-rows"
#: A running maximum is still minus infinity after the first block of such a row, however long that block is.
MASKED_START = "-inf-start"
_KIND_OF_WORD = {
    **dict.fromkeys([*LONE_LAYOUTS, EXPANDED, FILLED], STRIDED),
    **dict.fromkeys([*_VALUES, _MASKED_ROWS, MASKED_START], NONFINITE),
}
_MOST_TENSORS = 6


def variants_of(op: Op, kind: str) -> Iterator[str]:
    # An op with one of these tags has such cases already.
    if kind in (STRIDED, OFFSET) and kind not in op.tags:
        yield kind
    if kind == STRIDED:
        tensors = _with_rows(tuple(each for each in op.tensors if Trait.DENSE not in each.traits))
        yield from (f"transposed={tensor.name}" for tensor in tensors if kind not in op.tags)
        yield from (f"sliced={tensor.name}" for tensor in tensors)
        yield from (f"padded={tensor.name}" for tensor in tensors)
        yield from (f"{CHANNELS_LAST}={tensor.name}" for tensor in tensors if len(tensor.shape or ()) > 2)
        # A kernel's path for strided tensors may forget the stride of another one.
        yield from ["padded"] * (len(tensors) > 1)
        free = free_floats(op)
        yield from (f"{EXPANDED}={tensor.name}" for tensor in free)
        yield from (f"{FILLED}={tensor.name}" for tensor in _with_rows(tuple(free)))
        yield from [EXPANDED] * (bool(free) and len(tensors) > 1)
    elif kind == BROADCAST:
        yield from (f"{kind}={tensor.name}" for tensor in _with_rows(op.tensors) if tensor.role is Role.IN)
    elif kind == EMPTY:
        used = {name for tensor in op.tensors for name in tensor.size_names}
        yield from (
            f"{kind}={name}" for name, size in op.sizes.items() if size.min == 1 and not size.only and name in used
        )
    elif kind == NONFINITE:
        floats = [tensor for tensor in op.tensors if tensor.role is not Role.OUT and any(map(is_float, tensor.dtypes))]
        floats = list(filter(_stands_for_others, floats))
        yield from (f"{word}={tensor.name}" for tensor in floats[:_MOST_TENSORS] for word in _VALUES)
        yield from (f"{MASKED_START}={tensor.name}" for tensor in _with_rows(tuple(floats)))
        yield from (f"{_MASKED_ROWS}={name}" for name in {tensor.shape: tensor.name for tensor in floats}.values())


def free_floats(op: Op) -> list[Argument]:
    """Return the float inputs that may hold one value many times.

    Only an op with `around` has any, as its reference sees each input first.
    """
    if op.around is None or op.inputs:
        return []
    read = {name for domain in op.domains.values() for each in domain.expressions() for name in names_in(each)}
    inputs = [x for x in op.tensors if x.role is Role.IN and x.shape and Trait.DENSE not in x.traits]
    free = [each for each in inputs if isinstance(op.domains.get(each.name), Floats) and each.name not in read]
    return list(filter(_stands_for_others, free))[:_MOST_TENSORS]


def form_of(op: Op, case: Case) -> Form | None:
    word, name = parts_of(case.params)
    return op.shown.forms[name] if word == FORM else None


def kinds_left_to_probe(op: Op) -> list[str]:
    """Return the kinds of input that only `--probe` tries.

    Strided and offset tensors are not among them, as any caller may pass those.
    """
    return [kind for kind in PROBE_KINDS if kind not in (*op.tags, STRIDED, OFFSET) and any(variants_of(op, kind))]


def kind_of(case: Case) -> str | None:
    word, _ = parts_of(case.params)
    kind = _KIND_OF_WORD.get(word, word)
    return kind if kind in PROBE_KINDS else None


def parts_of(params: Mapping[str, Any]) -> tuple[str, str]:
    """The word of a variant, and the tensor or size that it names."""
    word, _, name = params.get(VARIANT, "").partition("=")
    return word, name


def probed_arguments(op: Op, case: Case, arguments: dict[str, Any], stream: Stream) -> dict[str, Any]:
    word, name = parts_of(case.params)
    if form := form_of(op, case):
        return form.applied_to(arguments)
    if word in ZERO_STRIDES:
        names = [each.name for each in _repeating(op, word, name) if arguments[each.name] is not None]
        return arguments | {each: _repeated(arguments[each], word) for each in names}
    if kind_of(case) != NONFINITE:
        return arguments
    # Two states of an attention are masked together, so every tensor of the shape is.
    together = [each.name for each in op.tensors if each.shape == op.named[name].shape and each.role is not Role.OUT]
    names = [each for each in together if word == _MASKED_ROWS or each == name]
    floats = [each for each in names if arguments[each] is not None and is_float(arguments[each].dtype)]
    return arguments | {each: _with_nonfinite(arguments[each], word, stream) for each in floats}


def _with_rows(tensors: tuple[Argument, ...]) -> list[Argument]:
    with_rows = [tensor for tensor in tensors if len(tensor.shape or ()) > 1 and not tensor.per_rank]
    return list(filter(_stands_for_others, with_rows))[:_MOST_TENSORS]


def _stands_for_others(tensor: Argument) -> bool:
    """Return whether a tensor gets probes of its own. Of a list, the first two are enough."""
    return (tensor.position or 0) < 2


def _with_nonfinite(array: Array, word: str, stream: Stream) -> Array:
    """Return a copy with NaN or infinity in every other row.

    The rest stay finite, so that a kernel which spoils its neighbours shows.
    """
    changed = array.copy()
    rows = changed.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)[::2]
    if word == _MASKED_ROWS:
        rows[...] = -np.inf
    elif word == MASKED_START:
        rows[:, : rows.shape[1] * 3 // 4] = -np.inf
    elif rows.size:
        rows[np.arange(len(rows)), stream.words(len(rows), np.uint32) % rows.shape[1]] = _VALUES[word]
    changed.flags.writeable = False
    return changed


def repeats_along(layout: str, rank: int) -> list[bool]:
    """Return, for each axis, whether the layout gives it a stride of 0."""
    return [axis in range(rank)[ZERO_STRIDES[layout]] for axis in range(rank)]


def _repeated(array: Array, layout: str) -> Array:
    first = array[tuple(slice(1 if repeats else None) for repeats in repeats_along(layout, array.ndim))]
    repeated = np.broadcast_to(first, array.shape).copy()
    repeated.flags.writeable = False
    return repeated


def _repeating(op: Op, layout: str, name: str) -> list[Argument]:
    """Return the tensors whose values must repeat, so that the named one can have a stride of 0.

    Where an `inputs` function may have tied tensors together, all with the same first axis repeat their first row.
    """
    if layout != BROADCAST:
        return [each for each in free_floats(op) if name in ("", each.name)]
    if op.inputs is None and not op.domains:
        return [op.named[name]]
    rows = (op.named[name].shape or ())[:1]
    tensors = [each for each in op.tensors if (each.shape or ())[:1] == rows and not each.per_rank]
    if any(output not in tensors and output.shape and output.shape[:1] != rows for output in op.outputs):
        raise DefinitionError(f"equal rows of {name} may break the contract, as rows do not stay apart")
    return tensors
