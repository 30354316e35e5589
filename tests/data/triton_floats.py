"""A program that compares the narrow floats of Triton's interpreter, once mended, with torch's."""

import pytest
import torch
import triton
import triton.language as tl

from conformance.backends.triton_hooks import watch_triton
from conformance.spec.errors import Unsupported

watch_triton()
torch.manual_seed(0)
COUNT = 1 << 16


@triton.jit
def cast(x, out, COUNT: tl.constexpr, ROUNDING: tl.constexpr):
    at = tl.arange(0, COUNT)
    tl.store(out + at, tl.load(x + at).to(out.dtype.element_ty, fp_downcast_rounding=ROUNDING))


@triton.jit
def compute(x, y, mixed, largest, product):
    rows = tl.arange(0, 16)
    at = rows[:, None] * 16 + rows[None, :]
    a, b = tl.load(x + at, at < 250, other=-2.0), tl.load(y + at)
    tl.store(mixed + at, tl.where(a > b, a * b + tl.full([16, 16], 0.3, tl.bfloat16), tl.abs(a - b)))
    tl.store(largest + rows, tl.max(a, 1))
    tl.store(product + at, tl.dot(a, b))


@triton.jit
def add(total):
    tl.atomic_add(total, tl.load(total))


def casted(x, dtype, rounding=None):
    out = torch.empty(COUNT, dtype=dtype)
    cast[(1,)](x, out, COUNT, rounding)
    return out


def assert_same(actual, expected):
    torch.testing.assert_close(actual.float(), expected.float(), rtol=0, atol=0, equal_nan=True)


every_bfloat16 = torch.arange(COUNT).to(torch.int16).view(torch.bfloat16)
# Every second one lies halfway between two bfloat16 values.
wide = (every_bfloat16.float().view(torch.int32) + torch.arange(COUNT, dtype=torch.int32) % 4 * 0x4000).view(
    torch.float32
)
for narrow in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2):
    most = torch.finfo(narrow).max if narrow.itemsize == 1 else torch.inf
    assert_same(rounded := casted(wide, narrow), wide.clamp(-most, most).to(narrow))
    assert_same(casted(rounded, torch.float32), rounded)
assert_same(casted(every_bfloat16, torch.float16), every_bfloat16.half())
assert_same(casted(torch.arange(COUNT), torch.bfloat16), torch.arange(COUNT).bfloat16())
finite = wide.nan_to_num()
assert_same(casted(finite, torch.bfloat16, "rtz"), (finite.view(torch.int32) & -COUNT).view(torch.float32))

x, y = torch.randn(2, 16, 16).bfloat16()
mixed, largest, product = torch.empty_like(x), torch.empty_like(x[0]), torch.empty(16, 16)
compute[(1,)](x, y, mixed, largest, product)
x.view(-1)[250:] = -2
assert_same(mixed, torch.where(x > y, x * y + torch.tensor(0.3).bfloat16(), (x - y).abs()))
assert_same(largest, x.amax(1))
torch.testing.assert_close(product, x.float() @ y.float())

with pytest.raises(Unsupported, match="no atomics for bfloat16"):
    add[(1,)](x)
