"""Gradients, and references that are written in torch or Paddle."""

import numpy as np
import pytest

from conformance import In, InOut, Returned, Size, bfloat16, float32, op
from tests.support import failures, messages, run

pytestmark = pytest.mark.framework

F = bfloat16 | float32
OPTIONS = {"sizes": {"B": Size(stretch=20), "N": Size(stretch=70)}, "gradients": ["x", "bias"]}


def declared(reference_target):
    @op(reference_target=reference_target, **OPTIONS)
    def leaky(x: In[F, "B", "N"], bias: In[F, "N"] | None) -> Returned[F, "y", "B", "N"]:
        x = x if bias is None else x + bias
        return x * x / (1 + x * x)

    return leaky


def kernel_with(detached):
    def kernel(x, bias):
        wide = x.astype("float32") if hasattr(x, "astype") else x.float()
        if bias is not None:
            wide = wide + (bias.detach() if detached == "bias" else bias).to(wide.dtype)
        y = (wide * wide / (1 + wide * wide)).to(x.dtype)
        return y.detach() if detached == "y" else y

    return kernel


@pytest.mark.parametrize(
    ("reference_target", "target"), [("numpy", "torch:cpu"), ("torch:cpu", "torch:cpu"), ("paddle:cpu", "paddle:cpu")]
)
def test_a_wrong_gradient_fails_alone(reference_target, target):
    leaky = declared(reference_target)
    assert not failures(run(leaky, kernel_with(None), target=target))
    assert failures(run(leaky, kernel_with("bias"), target=target)) == {("values", "grad_bias")}


def test_an_output_that_autograd_did_not_see_is_a_failure_and_no_autograd_is_a_skip():
    assert "autograd recorded none" in messages(run(declared("numpy"), kernel_with("y"), target="torch:cpu"))
    results = run(declared("numpy"), declared("numpy").reference, case="float32*")
    assert {each.status for each in results if each.output == "grad_x"} == {"skip"}


@op(gradients=["x"], sizes={"N": Size(stretch=2000)})
def relu(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
    return np.maximum(x, 0)


def test_either_slope_passes_at_a_kink_and_a_random_direction_shows_what_no_single_element_does():
    def wrong_in_the_middle(x):
        y = x.relu().clone()
        y[500:520] = y[500:520].detach()
        return y

    assert not failures(run(relu, lambda x: x.clamp(min=0), target="torch:cpu", case="*tied"))
    assert not failures(run(relu, lambda x: x.relu(), target="torch:cpu", case="*tied"))
    assert "Along a random direction" in messages(
        run(relu, wrong_in_the_middle, target="torch:cpu", level="standard", case="N=1???")
    )


@op(reference_target="torch:cpu", sizes={"N": Size(stretch=70)})
def accumulate(total: InOut[float32, "B", "M"], x: In[F, "B", "N"], w: In[float32, "N", "M"]) -> None:
    total.addmm_(x, w)


def test_a_torch_reference_may_mix_dtypes_and_work_in_place():
    def kernel(total, x, w, rounded_to=np.float32):
        total += x.astype(np.float32) @ w.astype(rounded_to).astype(np.float32)

    assert not failures(run(accumulate, lambda total, x, w: kernel(total, x, w)))
    assert failures(run(accumulate, lambda total, x, w: kernel(total, x, w, np.float16)))


def test_a_paddle_cpp_op_is_differentiated_by_its_own_grad_op(cli):
    source = """
        #include "paddle/extension.h"
        using paddle::Tensor;
        template <class Function> std::vector<Tensor> Map(const Tensor& x, Function function) {
          Tensor y = paddle::empty_like(x);
          for (int64_t i = 0; i < x.numel(); ++i) y.data<float>()[i] = function(x.data<float>()[i], i);
          return {y};
        }
        std::vector<Tensor> Forward(const Tensor& x) { return Map(x, [](float v, int64_t) { return v * v; }); }
        template <int Factor> std::vector<Tensor> Backward(const Tensor& x, const Tensor& upstream) {
          return Map(x, [&](float v, int64_t i) { return Factor * v * upstream.data<float>()[i]; });
        }
        #define SQUARE(name, factor) \\
          PD_BUILD_OP(name).Inputs({"x"}).Outputs({"y"}).SetKernelFn(PD_KERNEL(Forward)); \\
          PD_BUILD_GRAD_OP(name).Inputs({"x", paddle::Grad("y")}).Outputs({paddle::Grad("x")}) \\
              .SetKernelFn(PD_KERNEL(Backward<factor>));
        SQUARE(right, 2)
        SQUARE(wrong, 1)
    """
    declaration = """
        from conformance import In, Returned, float32, op

        @op(gradients=["x"])
        def square(x: In[float32, "N"]) -> Returned[float32, "y", "N"]:
            return x * x
    """
    cli.write("k.cc", source)
    cli.write("op.py", declaration)
    finished = cli("run", "--ops", "op.py", "--impl", "k.cc:right", "--impl", "k.cc:wrong", "--level", "quick").expect(
        1
    )
    assert {(each["impl"], each["output"]) for each in finished.having("fail")} == {("k.cc:wrong", "grad_x")}
    assert ("k.cc:right", "grad_x") in {(each["impl"], each["output"]) for each in finished.having("pass")}


@op(gradients=["x"], sizes={"N": Size(stretch=60)})
def tanh(x: In[F, "N"]) -> Returned[F, "y", "N"]:
    return np.tanh(x)


def test_a_backward_pass_may_work_from_the_rounded_output():
    options = {"target": "torch:cpu", "level": "standard"}
    assert not failures(run(tanh, lambda x: x.tanh(), **options))
    assert failures(run(tanh, lambda x: x.tanh().where(x.abs() < 2, x.tanh().detach()), **options)) == {
        ("values", "grad_x")
    }
