"""`audit` and `new`."""

import json
import keyword
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from conformance.fronts.cli import options
from conformance.fronts.cli.console import print_line, progress_bar
from conformance.spec.errors import UsageError
from conformance.spec.text import counted, listed

_TEMPLATES = Path(__file__).parent / "templates"
#: By option: the kernel's files, and its targets.
_KERNELS = {
    "--cpp": (["kernel.cc"], '"paddle:cpu", "paddle:sim"'),
    "--cuda": (["kernel.cu"], '"paddle:sim"'),
    "--xpu": (["kernel.xpu", "launch.cc"], '"paddle:sim"'),
}


def audit(
    words: Annotated[list[str], Argument(metavar="OP")],
    inputs: options.Inputs = None,
    json_file: options.JsonFile = None,
    level: options.Level = None,
    seed: options.Seed = None,
    ranks: options.Ranks = None,
    op_paths: options.OpPaths = None,
    config_file: options.ConfigFile = None,
) -> None:
    """Test the test: find the faults that an op's cases would miss."""
    from conformance.audit.run import FORMAT, audit_op
    from conformance.files.files import write_file
    from conformance.session.planning.selection import Selection
    from conformance.session.planning.settings import Settings

    names, files = options.split_files(words, inputs)
    config = options.load_config(config_file)
    ops = Selection(names, op_paths=op_paths or (), config=config).chosen_ops
    if len(ops) != 1:
        raise UsageError("audit takes one op")
    options.require_writable(json_file)
    settings = replace(Settings.configured(config, level=level, seed=seed), ranks=ranks)
    with progress_bar() as progress:
        outcome = audit_op(ops[0], files, settings, progress)
    if json_file:
        write_file(json_file, json.dumps({"format": FORMAT, "op": ops[0].name, **asdict(outcome)}, indent=1) + "\n")
    for finding in outcome.findings:
        print_line(f"{finding.kind.upper()}  {finding.message}\n")
    if outcome.not_tried:
        kinds = listed(outcome.not_tried)
        print_line(f"NOTE  No case has {kinds} inputs, so no fault there is caught. `run --probe` adds them.\n")
    marked = f", {len(outcome.equivalent)} marked equivalent" if outcome.equivalent else ""
    tried = f"{counted(outcome.cases, 'case')} caught {outcome.caught} of {counted(outcome.faults, 'fault')}{marked}"
    print_line(f"{ops[0].name}: {tried}; {counted(len(outcome.findings), 'finding')}.")
    raise Exit(1 if outcome.findings else 0)


def new(
    name: Annotated[str, Argument(metavar="NAME", help="The op's name, and its folder's.")],
    cpp: Annotated[bool, Option("--cpp", help="Write the implementation as a Paddle C++ op, not in NumPy.")] = False,
    cuda: Annotated[bool, Option("--cuda", help="Write it as a CUDA kernel, which the emulator runs.")] = False,
    xpu: Annotated[bool, Option("--xpu", help="Write it as a Kunlun XPU kernel, which the emulator runs.")] = False,
    folder: Annotated[Path | None, Option("--from", metavar="DIR", help="Draft the op from a capture folder.")] = None,
) -> None:
    """Write a small op, an implementation and a test, which pass as they stand."""
    from conformance.files.files import write_folder

    if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
        raise UsageError(f"{name!r} cannot name an op: use letters, digits and underscores, as for a Python function")
    if Path(name).exists():
        raise UsageError(f"{name} already exists, and is left as it is")
    given = [
        option for option, is_on in {"--from": folder, "--cpp": cpp, "--cuda": cuda, "--xpu": xpu}.items() if is_on
    ]
    if len(given) > 1:
        raise UsageError(f"{given[0]} says which kernel to write, so it does not go with {given[1]}")
    sources, targets = _KERNELS.get("".join(given), (["kernel.py"], '"numpy"'))
    words = {"$name": name, "$kernel": sources[0], "$targets": targets}
    if folder:
        from conformance.infer.drafts import drafted_files

        files, remark = drafted_files(name, folder)
        print_line(f"Drafted {name}.\n{remark}")
    else:
        files = {file: _filled(file, words) for file in ("op.py", *sources)}
    files[f"test_{name}.py"] = _filled("test.py", words)
    write_folder(Path(name), files)
    print_line(f"Wrote {', '.join(f'{name}/{file}' for file in files)}. Try:\n")
    print_line(f"  conformance run --ops {name}\n  conformance audit {name} --ops {name}\n  pytest {name}")


def _filled(template: str, words: dict[str, str]) -> bytes:
    contents = (_TEMPLATES / f"{template}.txt").read_text()
    for placeholder, word in words.items():
        contents = contents.replace(placeholder, word)
    return contents.encode()
