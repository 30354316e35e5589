"""Compiled mode."""

import pytest

KERNELS = """
    import torch

    def add(x, y):
        assert torch.compiler.is_compiling()
        y.add_(x)

    def wrong_when_compiled(x, y):
        y.add_(x * 2 if torch.compiler.is_compiling() else x)
"""
OP = """
    from conformance import Implementation, In, InOut, Returned, float32, op

    def compiled(name):
        return Implementation(name, f"kernels.py:{name}", ["torch:cpu"], compile_options={"backend": "aot_eager"})

    @op(implementations=[compiled("add"), compiled("wrong_when_compiled")])
    def add(x: In[float32, "N"], y: InOut[float32, "N"]) -> None:
        y += x
"""


@pytest.mark.parametrize(
    ("name", "mode", "status"),
    [("add", "compiled", 0), ("wrong_when_compiled", "eager", 0), ("wrong_when_compiled", "compiled", 1)],
)
def test_torch_compiles_with_the_users_options(cli, name, mode, status):
    cli.write("add/op.py", OP)
    cli.write("add/kernels.py", KERNELS)
    finished = cli("run", "--ops", "add", "--impl", name, "--mode", mode, "--level", "quick", "--timeout", 1)
    assert {result["mode"] for result in finished.expect(status).results} == {mode}
    assert "timeout" not in {result["check"] for result in finished.results}


@pytest.mark.parametrize(("factor", "status"), [(1, 0), (2, 1)])
def test_paddle_compiles_with_to_static(cli, factor, status):
    cli.write(
        "kernel.py",
        f"""
        import paddle

        def matmul(x1, x2):
            assert not paddle.in_dynamic_mode()
            return (paddle.matmul(x1.astype("float32"), x2.astype("float32")) * {factor}).astype(x1.dtype)
        """,
    )
    options = ("--target", "paddle:cpu", "--mode", "compiled", "--level", "quick")
    finished = cli("run", "batch_matmul", "--impl", "kernel.py:matmul", *options).expect(status)
    assert {result["check"] for result in finished.having("fail")} <= {"values"}


def test_a_backend_with_no_compiled_mode_says_so(cli):
    cli("run", "batch_matmul", "--target", "numpy", "--mode", "compiled").expect(2, "no compiled mode")
