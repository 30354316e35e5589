"""No limit is wider than the op earns, unless a user says so."""

import numpy as np

from conformance import Allowance, In, InOut, Returned, Size, float16, float32, int32, op
from tests.support import failures, messages, run

LONG = {"N": Size(2_000_000, 2_000_000)}


@op(sizes=LONG)
def double(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
    return 2 * x


@op(sizes={"N": Size(200_000, 200_000)})
def running_sum(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
    return np.cumsum(x)


def test_only_a_sum_gets_the_allowance_for_long_sums():
    assert not failures(run(double, lambda x: x + x, case="N=2000000"))
    assert failures(run(double, lambda x: np.float32(2.0004) * x, case="N=2000000"))
    assert not failures(run(running_sum, lambda x: np.cumsum(x, dtype=np.float32)))


def slots(draw):
    return {"slot": draw["slot"].distinct(0, sum(draw.sizes("T", "FREE")) - 1)}


@op(sizes={"T": Size(stretch=40), "FREE": Size(stretch=40), "D": Size(stretch=40)}, inputs=slots)
def write_cache(key: In[float32, "T", "D"], slot: In[int32, "T"], cache: InOut[float32, "T + FREE", "D"]) -> None:
    cache[slot] = key


def cache_write(flipped):
    def kernel(key, slot, cache):
        assert len(set(slot.tolist())) == len(slot)
        cache[slot] = key
        rows = {"none": slot[:0], "written": slot, "kept": np.setdiff1d(np.arange(len(cache)), slot)}[flipped]
        cache.view(np.uint32)[rows] ^= 1

    return kernel


def test_what_is_only_copied_or_kept_is_bit_exact():
    assert not failures(run(write_cache, cache_write("none")))
    assert failures(run(write_cache, cache_write("written"))) == {("values", "cache")}
    assert failures(run(write_cache, cache_write("kept"))) == {("values", "cache")}


@op(sizes={"N": Size(stretch=40)})
def weighted(score: In[float32, "N"], value: In[float32, "N"]) -> Returned[float32, "y", 1]:
    weights = np.exp(score - score.max())
    return (weights * value).sum(keepdims=True) / weights.sum()


def test_a_softmax_over_one_position_may_round():
    def scales_and_unscales(score, value):
        weights = np.exp(score - score.max() + np.float32(0.3))
        return (weights * value).sum(keepdims=True) / weights.sum()

    assert not failures(run(weighted, scales_and_unscales, level="standard", case="N=1,*"))


def near_ten_million(draw):
    return {"x": draw["x"].normal() - 1e7}


@op(sizes={"B": Size(4, 4), "N": Size(8, 8)}, inputs=near_ten_million)
def log_softmax(x: In[float32, "B", "N"]) -> Returned[float32, "y", "B", "N"]:
    shifted = x - x.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def test_a_limit_that_zeros_would_pass_is_weak_evidence():
    def is_weak(results):
        return any(result.kind == "weak" for result in results)

    assert is_weak(run(log_softmax, lambda x: np.zeros_like(x)))
    assert not is_weak(run(double, lambda x: x + x, case="N=2000000"))


def decay(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
    return np.exp(-np.abs(x))


def total(x: In[float16, "B", "N"]) -> Returned[float16, "y", "B"]:
    return x.sum(axis=-1)


def test_a_stated_floor_is_added_to_the_limit_and_a_failure_names_it():
    def off_by(error):
        return lambda x: np.exp(-np.abs(x)) + np.float32(error)

    sizes = {"N": Size(stretch=300)}
    strict = run(op(sizes=sizes)(decay), off_by(1e-7), level="standard", explain=True)
    assert 'allowance={"y": Allowance(floor=1e-06)}' in messages(strict)
    lenient = op(sizes=sizes, allowance={"y": Allowance(floor=1e-6)})(decay)
    assert not failures(run(lenient, off_by(1e-7), level="standard"))
    assert failures(run(lenient, off_by(1e-4), level="standard"))


def test_a_narrow_accumulator_fails_unless_it_is_allowed():
    def in_float16(x):
        with np.errstate(over="ignore", invalid="ignore"):
            return np.cumsum(x, axis=-1, dtype=np.float16)[:, -1].copy()

    sizes, settings = {"B": Size(4, 4), "N": Size(stretch=2000)}, {"level": "standard", "case": "*same-signed*"}
    strict = run(op(sizes=sizes)(total), in_float16, explain=True, **settings)
    assert "Allowance(narrow_accumulator=True)" in messages(strict)
    lenient = op(sizes=sizes, allowance={"y": Allowance(narrow_accumulator=True)})(total)
    assert not failures(run(lenient, in_float16, **settings))
    assert failures(run(lenient, lambda x: -in_float16(x), **settings))
