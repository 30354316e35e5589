"""`doctor`."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from conformance.fronts.cli.console import console, print_line
from conformance.spec.errors import Unavailable, UsageError
from conformance.spec.target import Device, Target
from conformance.spec.text import listed

if TYPE_CHECKING:
    from conformance.workers.execution.pool import Pool

_PREFIXES = (
    "ASCEND_",
    "BKCL_",
    "CONFORMANCE_",
    "CUDA_",
    "CUSTOM_DEVICE_",
    "CXX",
    "FLAGS_",
    "HCCL_",
    "NCCL_",
    "NVIDIA_TF32",
    "OCL_",
    "PADDLE_",
    "POCL_",
    "PYTORCH_",
    "TORCH_",
    "TRITON_",
    "XPU",
)
# Users paste the report in public, so variables with these words in their names are left out.
_SECRET_WORDS = ("KEY", "TOKEN", "SECRET", "PASS", "AUTH", "CREDENTIAL")


def doctor(
    target: Annotated[list[str] | None, Option(metavar="T", help="Test this target, for a bug report.")] = None,
) -> None:
    """Show which targets and vendors' bindings work here, and why the others do not."""
    from conformance.backends.lookup import backend_names, resolve_target, usual_targets
    from conformance.workers.execution.pool import Pool

    with Pool() as pool:
        if target:
            raise Exit(max([_examine(pool, each) for each in map(resolve_target, target)]))
        _survey(pool, [each for name in backend_names() for each in usual_targets(name)])


def _survey(pool: "Pool", targets: Sequence[Target]) -> None:
    from conformance.reports.terminal import table, text
    from conformance.workers.execution.pool import WorkerKey

    rows, working = [], []
    for target in targets:
        try:
            rows.append(
                [text(str(target)), text("works", "green"), text(_described(pool.open(WorkerKey(target)).open()))]
            )
            working.append(target)
        except Unavailable as reason:
            rows.append([text(str(target)), text("unavailable", "yellow"), text(str(reason))])
    console().print(table(["target", "status", "device, or the reason"], rows))
    print_line("\n".join(["", *_bindings(pool, working)]))


def _examine(pool: "Pool", target: Target) -> int:
    """Test one target, print what a bug report needs, and return the exit status."""
    from conformance.workers.execution.pool import WorkerKey
    from conformance.workers.serving.environment import describe_environment

    print_line("Paste all of this into a bug report:\n")
    for name, value in describe_environment({}).items():
        if name != "devices":
            print_line(f"{name}: {value}")
    for name, value in sorted(os.environ.items()):
        if name.startswith(_PREFIXES) and not any(word in name.upper() for word in _SECRET_WORDS):
            print_line(f"{name}={value}")
    try:
        group = pool.open(WorkerKey(target))
    except Unavailable as reason:
        print_line(f"{target} is unavailable: {reason}")
        return 2
    print_line(f"{target}: {_described(group.open())}")
    try:
        problems = group.broken_promises()
    except UsageError as breakdown:
        problems = [str(breakdown)]
    print_line("\n  ".join([f"The backend contract is {'broken:' if problems else 'kept.'}", *problems]))
    for line in _bindings(pool, [target]):
        print_line(line)
    return 1 if problems else 0


def _described(device: Device) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in device.versions.items())
    count = f", {device.count} devices" if device.count > 1 else ""
    emulated = " (emulated)" if device.emulated and "emulated" not in device.name else ""
    return "; ".join([f"{device.name}{emulated}{count} ({versions})", *device.settings])


def _bindings(pool: "Pool", working: Sequence[Target]) -> Iterator[str]:
    """Yield lines that say whether each of the catalogue's bindings loads here.

    A binding is an implementation that is written for one vendor's device. Loading it needs only its framework.
    """
    from conformance.declaration.discovery import catalogue
    from conformance.session.planning.subject import Subject

    ops_by_verdict: dict[tuple[str, str], list[str]] = {}
    for op in catalogue().values():
        for binding in op.implementations:
            home = Target.parse(binding.targets[0])
            if home.device in (None, "cpu"):
                continue
            own = sorted(filter(binding.runs_on, working), key=lambda each: each.is_host)
            others = [each for each in working if each.backend == home.backend]
            if not others:
                continue
            subject = Subject(op, binding, own[0]) if own else Subject(op, replace(binding, device=None), others[0])
            try:
                pool.load(subject, pool.worker_key_for(subject, None))
                verdict = "it matches"
            except (Unavailable, UsageError) as reason:
                verdict = str(reason)
            ops_by_verdict.setdefault((binding.name, verdict), []).append(op.name)
    for (name, verdict), ops in sorted(ops_by_verdict.items()):
        yield f"Binding {name} of {listed(ops, most=20)}: {verdict}"
