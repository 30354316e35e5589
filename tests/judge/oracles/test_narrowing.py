"""A reference that casts to float64 hides the rounding of its steps, which a float32 kernel has."""

from contextlib import nullcontext

import numpy as np
import pytest

import conformance

RNG = np.random.default_rng(0)
NEARLY_EQUAL = {name: RNG.standard_normal((8, 256), np.float32) / 2**14 for name in "pq"}


def divergence(p, q, dtype=np.float64):
    p, q = (each.astype(dtype) for each in (p, q))
    p, q = (each - np.log(np.exp(each).sum(-1, keepdims=True)) for each in (p, q))
    return (np.exp(p) * (p - q)).sum(-1).astype(np.float32)


def checked(kernel, reference, example, target="numpy"):
    conformance.check(kernel, example, targets=[target], reference=reference, reference_target=target)


def test_terms_that_cancel_in_float32_pass_and_in_float16_fail():
    example = {
        name: np.concatenate([each, RNG.standard_normal((1, 256), np.float32)]) for name, each in NEARLY_EQUAL.items()
    }
    example = {name: each.reshape(9, 1, 256) for name, each in example.items()}
    checked(lambda p, q: divergence(p, q, np.float32), lambda p, q: divergence(p, q), example)
    with pytest.raises(AssertionError):
        checked(lambda p, q: divergence(p, q, np.float16), lambda p, q: divergence(p, q), example)


@pytest.mark.framework
def test_torchs_interpolate_passes_against_itself_in_float64_and_other_corners_fail():
    torch = pytest.importorskip("torch")

    def resized(x, corners=False):
        return torch.nn.functional.interpolate(x, (299, 299), mode="bilinear", align_corners=corners)

    example = {"x": torch.from_numpy(RNG.standard_normal((1, 2, 224, 224), np.float32))}
    checked(lambda x: resized(x), lambda x: resized(x.double()).float(), example, "torch:cpu")
    with pytest.raises(AssertionError):
        checked(lambda x: resized(x, True), lambda x: resized(x.double()).float(), example, "torch:cpu")
    assert example["x"].double().dtype == torch.float64 != torch.float32


def test_a_formula_that_needs_float64_is_no_excuse_for_a_kernel():
    def variance(x, dtype):
        wide = x.astype(dtype)
        return ((wide * wide).mean(-1) - wide.mean(-1) ** 2).astype(x.dtype)

    example = {"x": RNG.standard_normal((8, 64), np.float32) / 8 + 4000}
    checked(lambda x: (x - 4000).var(-1), lambda x: variance(x, np.float64), example)
    with pytest.raises(AssertionError):
        checked(lambda x: variance(x, np.float32), lambda x: variance(x, np.float64), example)


def rotated(x, positions, dtype=np.float64):
    steps = np.arange(x.shape[1] // 2, dtype=dtype) / dtype(x.shape[1] // 2)
    angles = positions[:, None].astype(dtype) * 10000.0**-steps
    one, other = np.split(x, 2, axis=1)
    return np.hstack([one * np.cos(angles) - other * np.sin(angles), other * np.cos(angles)]).astype(x.dtype)


def test_large_angles_pass_in_float32_also_where_float64_makes_them_whole():
    # With one value in each row, no neighbour widens its limit. The second frequency is 0.1.
    x = np.zeros((40_000, 8), np.float32)
    x[:, 1] = 1
    example = {"x": x, "positions": np.arange(len(x)) % 2100}

    def reference(x, positions):
        return rotated(x, positions)

    checked(lambda x, positions: rotated(x, positions, np.float32), reference, example)
    with pytest.raises(AssertionError):
        checked(lambda x, positions: rotated(x, positions, np.float16), reference, example)


def test_a_shifted_variance_passes_on_rows_of_zeros_and_a_rounded_mean_fails():
    def normed(x, shift=0, mean_dtype=None):
        x = x - x.flat[0] * shift
        x = x - x.mean().astype(mean_dtype or x.dtype)
        return x / np.sqrt((x * x).mean())

    x = np.random.default_rng(1).standard_normal((64, 32), np.float32)
    x[1::2], x[0, 0] = 0, 3.3
    checked(lambda x: normed(x, shift=1), lambda x: normed(x), {"x": x})
    with pytest.raises(AssertionError):
        checked(lambda x: normed(x, 1, np.float16), lambda x: normed(x), {"x": x})


@pytest.mark.framework
def test_rows_of_one_element_pass_though_some_round_well_by_chance_and_float16_fails():
    torch = pytest.importorskip("torch")

    def by_autograd(x, upstream):
        with torch.enable_grad():
            wide = x.double().requires_grad_()
            normed = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)
            return torch.autograd.grad(normed, wide, upstream.double())[0].to(x.dtype)

    def by_formula(x, upstream, rounded=torch.float32):
        scale = torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)
        normed = (x * scale).to(rounded)
        return (upstream - normed * (normed * upstream).mean(-1, keepdim=True)) * scale

    example = {name: torch.from_numpy(RNG.uniform(0.5, 2, (500, 1)).astype(np.float32)) for name in ("x", "upstream")}
    checked(by_formula, by_autograd, example, "torch:cpu")
    example["x"] /= 64
    with pytest.raises(AssertionError):
        checked(lambda x, upstream: by_formula(x, upstream, torch.float16), by_autograd, example, "torch:cpu")


def test_float16_weights_may_be_subnormal_and_must_not_be_flushed():
    def weighted(roots, values):
        return np.square(roots) @ values

    def with_half_weights(roots, values, least=0.0):
        weights = np.square(roots).astype(np.float32)
        return (np.where(weights < least, 0, weights) @ values.astype(np.float32)).astype(np.float16)

    roots, values = 2 ** RNG.uniform(-13, -7, (64, 2)), RNG.uniform(-100, 100, (2, 16))
    example = {"roots": roots.astype(np.float16), "values": values.astype(np.float16)}
    checked(with_half_weights, weighted, example)
    with pytest.raises(AssertionError):
        checked(lambda roots, values: with_half_weights(roots, values, least=2.0**-14), weighted, example)


def test_a_long_sum_may_drift_though_its_inputs_are_zeros_and_must_not_lose_terms():
    def share_of_the_first(x):
        return np.exp(x[:, 0]) / np.exp(x - 0.3).sum(-1)

    def in_order(x, skipped=0):
        return np.exp(x[:, 0]) / np.exp(x[:, skipped:] - np.float32(0.3)).cumsum(-1)[:, -1]

    example = {"x": np.zeros((3, 4000), np.float32)}
    example["x"][:, 0] = [-0.01, 0.02, 0.03]
    checked(in_order, share_of_the_first, example)
    with pytest.raises(AssertionError):
        checked(lambda x: in_order(x, skipped=1), share_of_the_first, example)


@pytest.mark.parametrize("rounds", [True, False])
def test_a_kernel_may_round_before_it_quantizes_only_if_its_reference_does(rounds):
    def quantized(x, weight, held_in, to_integer=np.round):
        scaled = (x.astype(np.float32) * weight).astype(held_in)
        return to_integer(scaled.astype(np.float32) * 7.3).astype(np.int8)

    def reference(x, weight):
        return quantized(x, weight, x.dtype if rounds else np.float32)

    example = {
        "x": RNG.uniform(-8, 8, (64, 256)).astype(np.float16),
        "weight": RNG.uniform(1, 2, 256).astype(np.float16),
    }
    checked(lambda x, weight: quantized(x, weight, np.float32), reference, example)
    with nullcontext() if rounds else pytest.raises(AssertionError):
        checked(lambda x, weight: quantized(x, weight, np.float16), reference, example)
    with pytest.raises(AssertionError):
        checked(lambda x, weight: quantized(x, weight, np.float16, np.trunc), reference, example)


def test_a_small_loss_may_be_the_difference_of_two_logits_of_a_product_and_not_in_float16():
    def loss(x, w):
        logits = x @ w
        return np.log1p(np.exp(logits[:, 1] - logits[:, 0]))

    def by_difference(x, w, held_in=np.float32):
        logits = (x @ w).astype(held_in)
        return (np.logaddexp(logits[:, 0], logits[:, 1]) - logits[:, 0]).astype(np.float32)

    x = np.float32([[1.0, -0.1]]) * RNG.uniform(0.99, 1.01, (32, 2)).astype(np.float32)
    example = {"x": x, "w": np.float32([[5, -5], [0.1, 0.2]])}
    checked(by_difference, loss, example)
    with pytest.raises(AssertionError):
        checked(lambda x, w: by_difference(x, w, np.float16), loss, example)


@pytest.mark.framework
def test_terms_may_cancel_where_a_paddle_reference_goes_on_in_numpy():
    paddle = pytest.importorskip("paddle")

    def of_tensors(dtype):
        return lambda p, q: paddle.to_tensor(divergence(np.asarray(p.numpy()), np.asarray(q.numpy()), dtype))

    example = {name: each.reshape(8, 1, 256) for name, each in NEARLY_EQUAL.items()}
    example = {
        name: np.concatenate([each, RNG.standard_normal((1, 1, 256), np.float32)]) for name, each in example.items()
    }
    checked(of_tensors(np.float32), of_tensors(np.float64), example, "paddle:cpu")
    with pytest.raises(AssertionError):
        checked(of_tensors(np.float16), of_tensors(np.float64), example, "paddle:cpu")


@pytest.mark.framework
def test_a_kernel_need_not_share_the_rounding_of_a_reference_that_casts_to_float32():
    torch = pytest.importorskip("torch")

    def excess(logits):
        return (logits.softmax(-1) - 1 / 12).sum(0)

    example = {"logits": np.random.default_rng(2).standard_normal((64, 12), np.float32) / 2**14}
    checked(lambda logits: excess(logits.double()).float(), lambda logits: excess(logits.float()), example, "torch:cpu")
    with pytest.raises(AssertionError):
        checked(lambda logits: excess(logits[1:]), lambda logits: excess(logits.float()), example, "torch:cpu")
    assert torch.ones(1).double().float().dtype == torch.float32 != torch.float64


def test_a_row_of_zeros_may_have_the_rounding_of_float32_and_no_more():
    def masked(x, keep, left=0.0):
        return x * np.where(keep, 1, left).astype(x.dtype)[:, None]

    example = {"x": RNG.standard_normal((4, 32), np.float32), "keep": np.array([True, False, True, True])}
    checked(lambda x, keep: masked(x, keep, 1e-7), lambda x, keep: masked(x, keep), example)
    with pytest.raises(AssertionError):
        checked(lambda x, keep: masked(x, keep, 1e-5), lambda x, keep: masked(x, keep), example)


def test_the_equal_terms_of_a_dot_product_may_all_round_one_way():
    def weights(q, k, off=0.0):
        return np.exp(np.cumsum(q[:, None] * k, axis=-1)[..., -1] * np.float32(1 + off) / 8)

    def reference(q, k):
        return np.exp(np.einsum("id,jd->ij", q, k.astype(np.float64)) / 8).astype(q.dtype)

    rng = np.random.default_rng(3)
    example = {name: rng.uniform(0.5, 1, (64, 1)).astype(np.float32).repeat(64, 1) for name in "qk"}
    checked(lambda q, k: weights(q, k), reference, example)
    with pytest.raises(AssertionError):
        checked(lambda q, k: weights(q, k, 2.0**-16), reference, example)
