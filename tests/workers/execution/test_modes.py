"""Compiled mode."""

import os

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


def test_a_mode_that_compiled_nothing_does_not_pass(cli):
    cli.write("add/op.py", OP)
    cli.write("add/kernels.py", KERNELS)
    command = ("run", "--ops", "add", "--impl", "wrong_when_compiled", "--mode", "compiled", "--level", "quick")
    cli(*command, env={**os.environ, "TORCHDYNAMO_DISABLE": "1"}).expect(2, "nothing was compiled")


def test_a_compilers_error_cannot_be_suppressed(cli):
    cli.write("add/op.py", OP.replace('"aot_eager"', "lambda graph, inputs: 1 / 0"))
    cli.write("add/kernels.py", KERNELS + "\n    torch._dynamo.config.suppress_errors = True")
    command = ("run", "--ops", "add", "--impl", "wrong_when_compiled", "--mode", "compiled", "--case", "N=17")
    cli(*command).expect(1, "ZeroDivisionError")


def test_paddle_with_compilation_switched_off_does_not_pass(cli):
    cli.write("kernel.py", "import paddle\npaddle.jit.enable_to_static(False)\ndef matmul(x1, x2): return x1 @ x2")
    options = ("--target", "paddle:cpu", "--mode", "compiled", "--level", "quick")
    cli("run", "batch_matmul", "--impl", "kernel.py:matmul", *options).expect(2, "nothing was compiled")


def test_a_result_must_be_on_the_device_unless_it_is_declared_host(cli):
    cli.write(
        "op.py",
        """
        from conformance import Host, In, Returned, float32, op

        @op
        def thrice(x: In[float32, "N"]) -> tuple[
            Returned[float32, "right", "N"], Returned[float32, "fell_back", "N"], Returned[float32, "flag", "N", Host]
        ]:
            return x, x, x

        def kernel(x):
            return x.clone(), x.cpu(), x.cpu()
        """,
    )
    finished = cli("run", "--ops", "op.py", "--impl", "op.py:kernel", "--target", "paddle:sim", "--case", "N=1")
    assert {result["output"] for result in finished.expect(1, "is on cpu, and must be on sim:0").having("fail")} == {
        "fell_back"
    }
