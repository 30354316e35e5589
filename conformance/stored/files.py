"""Writing files so that a kill leaves no half of one, and reading them with clear refusals."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from conformance.model.errors import UsageError


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """The file appears whole, or not at all."""
    # Renaming over a pipe or a device, such as /dev/stdout, would replace it.
    is_stream = path.exists() and not path.is_file() and not path.is_dir()
    partial = path if is_stream else path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
        if not is_stream:
            partial.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if not is_stream and os.path.lexists(partial):
            partial.unlink()


def write_file(path: Path, contents: str | bytes) -> None:
    with replacing(path) as file:
        file.write(contents.encode(errors="backslashreplace") if isinstance(contents, str) else contents)


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """The folder appears whole, or not at all. One that exists already is kept: its name stands for its contents."""
    partial = folder.with_name(f".{folder.name}.{os.getpid()}.partial")
    try:
        partial.mkdir(parents=True, exist_ok=True)
        for name, contents in files.items():
            (partial / Path(name).name).write_bytes(contents)
        partial.rename(folder)
    except OSError as error:
        if not folder.is_dir():
            raise UsageError(f"cannot write {folder}: {error.strerror}") from error
        for name, contents in files.items():
            write_file(folder / Path(name).name, contents)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def read_bytes(path: Path, most_bytes: int) -> bytes:
    try:
        if (size := path.stat().st_size) > most_bytes:
            raise UsageError(f"{path} is {in_mebibytes(size)}, past the limit of {in_mebibytes(most_bytes)}")
        return path.read_bytes()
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


@contextmanager
def well_formed(path: Path, kind: str) -> Iterator[None]:
    """Turn a missing or mistyped field into a refusal."""
    try:
        yield
    except (KeyError, IndexError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"{path} is not a valid {kind} ({type(error).__name__}: {error})") from error


def in_mebibytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"
