"""Paddle's custom ops, from device sources."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from conformance.backends import paddle_build
from conformance.backends.emulator.build import Builder, BuildSettings
from conformance.backends.emulator.kernel import EmulatedKernel, runtime
from conformance.backends.emulator.project import Project
from conformance.backends.sim.controls import plug_in
from conformance.spec.errors import Unavailable
from conformance.spec.target import Target
from conformance.spec.text import short_hash

_RENAMES = {
    **dict.fromkeys(("is_gpu", "is_xpu"), "is_custom_device"),
    **dict.fromkeys(("GPUPlace", "XPUPlace", "DefaultGPUPlace"), "EmulatedPlace"),
    **dict.fromkeys(("GPUContext", "XPUContext"), "EmulatedContext"),
    **dict.fromkeys(("AllocationType::GPU", "AllocationType::XPU"), "CUSTOM"),
    **{
        f"{space}::{name}": f"emulated_{name}"
        for space in ("paddle", "experimental")
        for name in ("empty", "empty_like")
    },
    **dict.fromkeys(("to_half", "to_nv_bfloat16"), "operator float"),
    "GPUPinnedPlace": "EmulatedPlace",
    "DeviceContextPool": "EmulatedContextPool",
}


def paddle_kernel(source: Path, name: str, flags: Sequence[str], target: Target) -> EmulatedKernel:
    """Build a Paddle op for the emulator. On `paddle:cpu`, the same build runs the op's own code for the CPU."""
    if target.device not in ("cpu", "sim"):
        raise Unavailable(f"a device source is emulated, on paddle:sim. For {target}, build it and name its module")
    project = Project(source)
    registration = project.registrations_with("paddle", name)[0]
    library = builder_for(project, flags).library([*project.given, registration.file])
    suffix = f"__{short_hash(str(library))}"
    runtime().emu_name_ops_with(suffix.encode())
    function = paddle_build.op_in(library, registration.name + suffix)
    if target.device == "sim":
        _hear_of_allocations()
    return EmulatedKernel(function, library, may_launch=target.device == "sim", device_number=target.index or 0)


def builder_for(project: Project, flags: Sequence[str]) -> Builder:
    folder, link_flags = paddle_build.paddle_folder(), paddle_build.link_flags()
    framework = BuildSettings(
        folder, paddle_build.compile_flags(), link_flags, [folder / "base/libpaddle.so"], _RENAMES
    )
    return Builder(project, framework, flags)


@cache
def _hear_of_allocations() -> None:
    plug_in().conformance_sim_tell(runtime().emu_note_allocation)
