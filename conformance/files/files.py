"""Writing files so that a kill leaves no half of one, and reading them with clear refusals."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from conformance.spec.errors import UsageError

T = TypeVar("T")
_MOST_STREAM_BYTES = 1 << 30
#: Modes of a folder. Its files get the same, without the bits for searching.
PRIVATE, USUAL = 0o700, 0o777


def is_stream(path: Path) -> bool:
    """Return whether the path is a pipe or a device, such as /dev/stdout.

    Renaming a file over one, or removing it, would destroy it.
    """
    if path.absolute().is_relative_to("/dev/fd") or path.absolute() in (Path("/dev/stdout"), Path("/dev/stderr")):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def replacing(path: Path, mode: int = USUAL) -> Iterator[IO[bytes]]:
    """Open a file for writing, so that it appears whole or not at all.

    Where the path is a link, the file that it leads to is written.
    """
    try:
        if is_stream(path):
            with path.open("ab") as stream:
                yield stream
            return
        final = Path(os.path.realpath(path))
        final.parent.mkdir(mode, parents=True, exist_ok=True)
        partial = final.with_name(f".{final.name[:200]}.{os.getpid()}.partial")
        try:
            partial.touch(mode & 0o666)
            with partial.open("wb") as file:
                yield file
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error


def withdraw(path: Path) -> None:
    """Remove an earlier run's file, so that it cannot be taken for this run's."""
    with suppress(OSError):
        if not is_stream(path) and path.is_file():
            try:
                path.resolve().unlink()
            except PermissionError:  # a file can be writable in a folder that is not
                path.write_bytes(b"")


def write_file(path: Path, contents: str | bytes, mode: int = USUAL) -> None:
    with replacing(path, mode) as file:
        file.write(contents.encode(errors="backslashreplace") if isinstance(contents, str) else contents)


def write_folder(folder: Path, files: Mapping[str, bytes], mode: int = USUAL) -> None:
    """A new folder appears whole, or not at all. In one that exists already, the files are replaced one by one."""
    partial = folder.with_name(f".{folder.name}.{os.getpid()}.partial")
    try:
        partial.mkdir(mode, parents=True, exist_ok=True)
        for name, contents in files.items():
            (partial / Path(name).name).touch(mode & 0o666)
            (partial / Path(name).name).write_bytes(contents)
        partial.rename(folder)
    except OSError as error:
        if not folder.is_dir():
            raise UsageError(f"cannot write {folder}: {error.strerror}") from error
        for name, contents in files.items():
            write_file(folder / Path(name).name, contents, mode)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def read_bytes(path: Path, most_bytes: int) -> bytes:
    try:
        if (size := path.stat().st_size) > most_bytes:
            raise UsageError(f"{path} is {in_mebibytes(size)}, past the limit of {in_mebibytes(most_bytes)}")
        with path.open("rb") as file:
            # A device or a pipe has no size, and may have no end.
            return file.read() if path.is_file() else file.read(min(most_bytes, _MOST_STREAM_BYTES))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def read_versioned_json(path: Path, kind: str, newest: int, most_bytes: int) -> dict[str, Any]:
    try:
        document = json.loads(read_bytes(path, most_bytes))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is truncated, or is not a {kind}: {error}") from error
    version = document.get("format") if isinstance(document, dict) else None
    if type(version) is not int or version < 1:
        raise UsageError(f"{path} is not a {kind}: it has no format number")
    if version > newest:
        raise UsageError(f"{path} has the newer format {version}, and this version reads up to {newest}; upgrade")
    return dict(document)


def decode(value: Any, kind: type[T], where: str = "") -> T:
    """Check parsed JSON or TOML against a type. `where` names the value in a refusal."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise UsageError(f"in {where}: {error}" if where else str(error)) from None


@contextmanager
def refusing(path: Path, kind: str) -> Iterator[None]:
    """Name the file in whatever is found wrong with its contents."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{path} is not a valid {kind}: {error}") from None


def in_mebibytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"
