"""Finding ops in folders. The catalogue is one such folder."""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import cast

from conformance.declaration.decorators import DECLARED_OPS
from conformance.declaration.tracing import DeclaredOp
from conformance.spec.errors import DefinitionError, UsageError, describe_exception, locate_exception, unknown_name
from conformance.spec.op import Op
from conformance.workers.loading.sources import import_file, neighbours_importable

_PACKAGE = Path(__file__).resolve().parent.parent
CATALOGUE = _PACKAGE / "catalogue" if (_PACKAGE / "catalogue").is_dir() else _PACKAGE.parent / "ops"

# Kernels sit beside declarations and may import a framework, so only files that declare something are imported.
_DECLARES = re.compile(rb"^@(\w+\.)?(op|graph)\b", re.MULTILINE)
_MAY_DECLARE = re.compile(rb"^\s*@(conformance\.)?(op|graph)\b", re.MULTILINE)
_DECLARED_NAME = re.compile(rb"^def (\w+)", re.MULTILINE)


def ops_in(paths: Iterable[Path]) -> dict[str, Op]:
    """The ops declared in some files, or in folders and their direct subfolders."""
    found: dict[str, Op] = {}
    for path in paths:
        if not path.exists():
            raise UsageError(f"no such file or folder of ops: {path}")
        declared = [op for file in _declaring_files(path) for op in _ops_in_file(file)]
        if not declared:
            raise UsageError(f"{path} declares no op")
        for op in declared:
            if found.setdefault(op.name, op) is not op:
                raise DefinitionError(f"op {op.name} is declared twice: in {found[op.name].file} and in {op.file}")
    return found


@cache
def catalogue() -> Mapping[str, Op]:
    return ops_in([CATALOGUE])


@cache
def forms_in_catalogue(name: str) -> Mapping[str, Op]:
    """The op of that name and its other forms. They share a folder, so the rest need not be imported."""
    folder = name.partition(".")[0].lower()
    return ops_in([CATALOGUE / folder]) if folder in {file.parent.name for file in CATALOGUE.glob("*/op.py")} else {}


def own_file(op: Op) -> Path | None:
    """The file that `--ops` must name for this op to be found, which an op of the catalogue does not need."""
    return None if op.file is None or op.file.is_relative_to(CATALOGUE) else op.file


def find_op(name: str) -> DeclaredOp:
    """Return an op of the catalogue, for example to call it as a stage of a graph.

    `name` is the op's name, in any letter case. An unknown name raises `UsageError`.
    """
    return cast(DeclaredOp, pick_op(name, {}))


def pick_op(name: str, own: Mapping[str, Op]) -> Op:
    """The op of that name in any letter case. The user's `own` ops come before the catalogue's."""
    if op := _named(name, own) or _named(name, forms_in_catalogue(name)):
        return op
    error = unknown_name("op", name, [*own, *catalogue()])
    raise UsageError(f"{error}{'' if own else ' (your own ops are found with --ops PATH)'}")


def _named(name: str, ops: Mapping[str, Op]) -> Op | None:
    return ops.get(name) or next((op for op in ops.values() if op.name.lower() == name.lower()), None)


def files_passed_over(paths: Iterable[Path]) -> list[Path]:
    """Files in these folders that seem to declare an op, and are not imported."""
    found = []
    for folder in filter(Path.is_dir, paths):
        patterns = ("*.py", "[!.]*/*.py", "[!.]*/[!.]*/*.py", "[!.]*/[!.]*/[!.]*/*.py")
        others = {file for pattern in patterns for file in folder.glob(pattern)} - set(_declaring_files(folder))
        found += [file for file in sorted(others) if file.is_file() and _MAY_DECLARE.search(file.read_bytes())]
    return found


def _declaring_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    files = sorted([*path.glob("*.py"), *path.glob("[!.]*/*.py")])
    files = [file for file in files if not file.name.startswith("test_")]
    return [file for file in files if _DECLARES.search(file.read_bytes().removeprefix(codecs.BOM_UTF8))]


def _ops_in_file(file: Path) -> list[Op]:
    file = file.resolve()
    try:
        with neighbours_importable(file.parent):
            module = import_file(file)
    except (Exception, SystemExit) as error:
        reason = error if isinstance(error, UsageError) else describe_exception(error)
        raise DefinitionError(f"{reason}{locate_exception(error, file) or f' ({file})'}") from error
    ops = [value for value in vars(module).values() if isinstance(value, Op) and value.file == file]
    names = {op.name for op in ops}
    unnamed = {op.name: op for op in vars(module).get(DECLARED_OPS, ()) if op.file == file and op.name not in names}
    defined = Counter(name.decode() for name in _DECLARED_NAME.findall(file.read_bytes()))
    for name, count in defined.items():
        if count > 1 and isinstance(vars(module).get(name), Op):
            raise DefinitionError(f"op {name} is declared twice in {file}, and the second hides the first")
    return [*ops, *unnamed.values()]
