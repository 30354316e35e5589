"""Ops share a worker, and nothing that one does reaches the next."""

import os
import py_compile

import pytest

from tests.support import CLEAR, DATA

OP = """
    from conformance import Implementation, InOut, int32, op
    from helper import STEP

    @op(implementations=[Implementation("mine", "kernel.py:run", [{target!r}])])
    def {name}(x: InOut[int32, "N"]) -> None:
        x[...] = STEP
"""
KERNEL = """
import os
import helper

def run(x):
    print(os.getpid(), file=open({pids!r}, "a"))
    {body}
    x[...] = helper.STEP
"""


def write_ops(cli, target, bodies):
    for step, (name, body) in enumerate(bodies.items()):
        cli.write(f"ops/{name}/op.py", OP.format(name=name, target=target))
        cli.write(f"ops/{name}/helper.py", f"STEP = {step}")
        cli.write(f"ops/{name}/kernel.py", KERNEL.format(pids=str(cli.folder / "pids"), body=body))


@pytest.mark.parametrize(
    ("target", "change", "is_as_usual"),
    [
        ("numpy", "os.environ['MODE'] = 'fast'; os.chdir('/')", "'MODE' not in os.environ and os.getcwd() != '/'"),
        ("numpy", "import shared; shared.cache['tile'] = 4", "not __import__('shared').cache"),
        (
            "numpy",
            "import torch; torch.set_default_dtype(torch.float64); torch.set_flush_denormal(True)",
            "(torch := __import__('torch')).get_default_dtype() == torch.float32 and float('5e-324') * 2 > 0",
        ),
        (
            "paddle:cpu",
            "import paddle; paddle.set_default_dtype('float64'); paddle.set_flags({'FLAGS_check_nan_inf': True})",
            "(paddle := __import__('paddle')).get_default_dtype() == 'float32'"
            " and not paddle.get_flags('FLAGS_check_nan_inf')['FLAGS_check_nan_inf']",
        ),
    ],
)
def test_each_op_finds_the_process_as_it_was(cli, target, change, is_as_usual):
    cli.write("shared.py", "cache = {}")
    write_ops(cli, target, {"first": change, "second": f"assert {is_as_usual}"})
    cli("run", "--ops", "ops", "--level", "quick").expect(0)
    assert len(set((cli.folder / "pids").read_text().split())) == 1


@pytest.mark.parametrize("options", [("--in-process",), ("-j", 2), ("--fuzz", 0.3)])
def test_each_op_has_its_own_helper_module(cli, options):
    write_ops(cli, "numpy", {"first": "pass", "second": "pass"})
    cli("run", "--ops", "ops", "--level", "quick", *options).expect(0)


def test_what_a_librarys_import_sets_up_stays_for_every_op(cli):
    cli.write("site-packages/vendor.py", "import os\nos.environ['VENDOR_HOME'] = '/opt'")
    uses_it = "import vendor; assert os.environ['VENDOR_HOME']"
    write_ops(cli, "numpy", {"first": uses_it, "second": uses_it})
    environment = {**os.environ, "PYTHONPATH": str(cli.folder / "site-packages")}
    cli("run", "--ops", "ops", "--level", "quick", env=environment).expect(0)


def test_a_module_that_can_be_imported_only_once_gets_a_new_worker(cli):
    cli.write("site-packages/registry.py", "names = set()")
    cli.write("shared.py", "from registry import names\nassert not names\nnames.add('op')")
    write_ops(cli, "numpy", {"first": "pass", "second": "pass"})
    for kernel in cli.folder.glob("ops/*/kernel.py"):
        kernel.write_text("import shared\n" + kernel.read_text())
    environment = {**os.environ, "PYTHONPATH": str(cli.folder / "site-packages")}
    cli("run", "--ops", "ops", "--level", "quick", env=environment).expect(0)


def test_a_kernel_gets_the_helper_beside_it_and_not_the_working_directorys(cli):
    write_ops(cli, "numpy", {"first": "assert helper.STEP == 0", "second": "assert helper.STEP == 1"})
    cli.write("helper.py", "STEP = 7")
    cli("run", "--ops", "ops", "--level", "quick").expect(0)


def test_an_edit_in_the_same_second_is_not_hidden_by_bytecode(cli):
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    for value, status in ((0, 0), (1, 1)):
        os.utime(cli.write("my_kernels/k.py", f"def clear(a, b): a[b == 0] = {value}"), (0, 0))
        if not value:
            py_compile.compile(cli.folder / "my_kernels/k.py")
        cli("run", CLEAR, "--impl", "my_kernels.k:clear", "--case", "B=17", env=environment).expect(status)


def test_packages_with_no_init_file_can_be_imported_by_each_op(cli):
    cli.write("vendor/ops/xpu.py", "READY = True")
    uses_it = "import vendor.ops.xpu; assert vendor.ops.xpu.READY"
    write_ops(cli, "numpy", {"first": uses_it, "second": uses_it})
    cli("run", "--ops", "ops", "--level", "quick").expect(0)


def test_torchs_precision_switches_stay_with_the_op_that_set_them(cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(DATA / "stand_in"), prepend=os.pathsep)
    program = """
from conformance.workers.loading.surroundings import Surroundings
import torch, torch_npu
cuda, cudnn = torch.backends.cuda, torch.backends.cudnn
def switches():
    of_cuda = cuda.matmul.allow_fp16_accumulation, cuda.flash_sdp_enabled()
    return cudnn.conv.fp32_precision, *of_cuda, torch.npu.conv.allow_hf32
usual, around = switches(), Surroundings()
around.enter("first")
cudnn.conv.fp32_precision, torch.npu.conv.allow_hf32 = "ieee", False
around.enter("second")
assert switches() == usual and cudnn.allow_tf32
cuda.matmul.allow_fp16_accumulation = True
cuda.enable_flash_sdp(False)
around.enter("first")
assert switches() == ("ieee", *usual[1:3], False), switches()
"""
    done = cli.python("-c", program)
    assert done.returncode == 0, done.stderr
