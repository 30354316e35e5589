"""`list` and `graph`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from conformance.fronts.cli import options
from conformance.fronts.cli.console import print_line
from conformance.spec.case import LEVELS
from conformance.spec.errors import one_of

if TYPE_CHECKING:
    from conformance.spec.op import Op


def list_ops(
    ops: options.Ops = None,
    cases: Annotated[bool, Option("--cases", help="List each op's case ids.")] = False,
    level: options.Level = None,
    op_paths: options.OpPaths = None,
    config_file: options.ConfigFile = None,
) -> None:
    """List ops with their implementations, or with their cases. An op that you name is shown with its signature."""
    from conformance.cases.plan import plan_cases
    from conformance.cases.space import Space
    from conformance.declaration.discovery import catalogue, pick_op
    from conformance.reports.signature import signature_lines
    from conformance.session.planning.constants.sources import constants_of_reference

    config = options.load_config(config_file)
    own = _ops_at([*config.op_paths, *(op_paths or ())])
    level = one_of("level", level or config.level or "standard", LEVELS)
    every = _ops_at(op_paths) if op_paths else {**catalogue(), **own}
    for op in [pick_op(name, own) for name in ops or ()] or every.values():
        print_line(f"{op.name}: {op.summary}" if op.summary else op.name)
        configured = [each for each in config.implementations if each.op.lower() == op.name.lower()]
        implementations = [f"{each.name} ({', '.join(each.targets)})" for each in (*op.implementations, *configured)]
        if cases:
            lines = list(op.examples) or [
                case.id for case in plan_cases(Space(op), level, sources=[constants_of_reference(op)])
            ]
        else:
            lines = signature_lines(op) if ops and not op.capture else []
            lines.append("; ".join(implementations))
        for line in filter(None, lines):
            print_line(f"    {line}")


def _ops_at(paths: Sequence[Path]) -> "dict[str, Op]":
    """Return the ops in these paths. With none, it does not import the code that reads captures."""
    if not paths:
        return {}
    from conformance.session.planning.captured_ops import ops_at

    return ops_at(paths)


def graph(
    name: Annotated[str, Argument(metavar="GRAPH")],
    onnx: Annotated[Path | None, Option(metavar="FILE", help="Write the graph for viewers such as Netron.")] = None,
    op_paths: options.OpPaths = None,
    config_file: options.ConfigFile = None,
) -> None:
    """Print a graph's stages, or export it."""
    from conformance.declaration.discovery import ops_in, pick_op
    from conformance.files.files import write_file
    from conformance.reports.graph_export import onnx_bytes, stage_lines

    op = pick_op(name, ops_in([*options.load_config(config_file).op_paths, *(op_paths or ())]))
    if onnx:
        write_file(onnx, onnx_bytes(op))
        print_line(f"Wrote {onnx}.")
    else:
        print_line("\n".join(stage_lines(op)))
