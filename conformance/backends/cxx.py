"""Compiling C++ once, in the user's cache."""

import hashlib
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from conformance.spec.errors import Unavailable, UsageError
from conformance.spec.text import quoted

_FLAGS = ["-std=c++17", "-O1", "-shared", "-fPIC", "-w"]
#: The compiler prints the files that it reads as rules for make, and the linker prints its own one to a line.
LIST_INPUTS = ["-MD", "-MF", "-", "-Wl,-t"]
#: Matches the files of a build that are not the user's: ours, the system's and the frameworks'.
NOT_THE_USERS = re.compile(
    rf"{re.escape(str(Path(__file__).parent))}/|/usr/(include|lib)/|.*-packages/(paddle|torch)/|.*/include/(python3|c\+\+)|\?"
)
_SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH")
_HEADERS = (".h", ".hh", ".hpp", ".cuh", ".inc")
_FOLDER_FLAG = re.compile(r"-(?:I|iquote|isystem|idirafter)(.*)")
_MAKE_WORD = re.compile(r"(?:\\.|[^\s\\])+")
_MOST_ERROR_LINES = 15


def cache_folder() -> Path:
    return Path(os.environ.get("CONFORMANCE_CACHE") or user_cache_path("op-conformance")).absolute()


def compiler(*arguments: str) -> list[str]:
    return [*shlex.split(os.environ.get("CXX") or "g++"), *arguments, *shlex.split(os.environ.get("CXXFLAGS", ""))]


def run_compiler(source: Path, command: Sequence[str], text: str = "") -> str:
    """Run the command with `text` as its input, and return what it prints. Raise `UsageError` if it fails."""
    built = subprocess.run(command, input=text.encode(errors="surrogateescape"), capture_output=True)
    if built.returncode:
        errors = "\n".join(built.stderr.decode(errors="replace").splitlines()[:_MOST_ERROR_LINES])
        raise UsageError(f"{source} does not compile:\n{quoted(errors)}")
    return os.fsdecode(built.stdout)


def build_library(source: Path, flags: Sequence[str], over_the_users: Sequence[str] = ()) -> Path:
    source = source.resolve()
    command = [*compiler(str(source), *_FLAGS, *flags), *over_the_users]
    return built_once(
        source, command, "library.so", lambda output: run_compiler(source, [*command, *LIST_INPUTS, "-o", str(output)])
    )


def built_once(source: Path, command: Sequence[str], name: str, make: Callable[[Path], str]) -> Path:
    """Return the built file `name` from the cache, and build it first if it is not there.

    It sits alone in a folder that is named after the command and all that it read. `make` writes the file that it is
    given, and returns what the command printed for `LIST_INPUTS`.
    """
    recipe = cache_folder() / f"{source.stem}-{_recipe_key(command)}"
    if built := _built(recipe, command, name):
        return built
    if shutil.which(command[0]) is None:
        raise Unavailable(f"{source.name} needs a C++ compiler, and {command[0]} is not on the PATH")
    recipe.mkdir(parents=True, exist_ok=True)
    with FileLock(recipe / "lock"):
        return _built(recipe, command, name) or _build(recipe, command, name, make)


def _recipe_key(command: Sequence[str]) -> str:
    variables = [os.environ.get(name) for name in _SEARCH_VARIABLES]
    # A relative path in a flag means another file in another working directory.
    relative = [str(path.resolve()) for path in _named_paths(command) if not path.is_absolute()]
    return hashlib.sha256(repr((command, variables, relative, platform.machine())).encode()).hexdigest()[:16]


def _built(recipe: Path, command: Sequence[str], name: str) -> Path | None:
    """Return the cached file for the present contents of the last build's inputs, or None if there is none."""
    with suppress(OSError, ValueError):
        built = _folder(recipe, command, json.loads((recipe / "inputs.json").read_text())) / name
        return built if built.exists() else None
    return None


def _build(recipe: Path, command: Sequence[str], name: str, make: Callable[[Path], str]) -> Path:
    partial, started = recipe / f"{os.getpid()}.partial", time.time_ns()
    try:
        output = make(partial)
    except UsageError:
        partial.unlink(missing_ok=True)
        raise
    printed = [Path(word) for word in (*_make_words(output), *output.splitlines())]
    # A shared library is read again when the kernel is loaded, and so cannot go stale.
    inputs = {
        path.absolute() for path in (*printed, *_named_paths(command)) if _is_file(path) and ".so" not in path.suffixes
    }
    names = sorted(map(str, inputs - {partial}))
    built = _folder(recipe, command, names) / name
    # The compiler may have read the older text of a file that was saved meanwhile, so no lookup may find this build.
    if any(started < Path(each).stat().st_ctime_ns <= time.time_ns() for each in names):
        built = recipe / f"edited-{started}" / name
    built.parent.mkdir(exist_ok=True)
    partial.replace(built)
    partial.write_text(json.dumps(names))
    partial.replace(recipe / "inputs.json")
    return built


def _folder(recipe: Path, command: Sequence[str], inputs: Sequence[str]) -> Path:
    key = hashlib.sha256()
    for name in inputs:
        key.update(hashlib.sha256(Path(name).read_bytes()).digest())
    if program := shutil.which(command[0]):
        status = Path(program).stat()
        key.update(repr((status.st_size, status.st_mtime_ns)).encode())
    key.update(repr(_possible_shadows(command, inputs)).encode())
    return recipe / key.hexdigest()[:16]


def _possible_shadows(command: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """Return the headers, and the namesakes of inputs, in the folders that the command searches.

    A new header can hide one that the last build read, or be found by `__has_include`.
    """
    searched = [folder for name in _SEARCH_VARIABLES for folder in os.environ.get(name, "").split(":")]
    named = _named_paths([*command, *searched])
    folders = [path if path.is_dir() else path.parent for path in named]
    parts = {part for name in inputs for part in name.split("/")[-2:]}
    return sorted(
        str(entry)
        for folder in set(folders)
        for entry in folder.iterdir()
        if entry.name in parts or entry.suffix in _HEADERS
    )


def _named_paths(command: Sequence[str]) -> list[Path]:
    """The files and folders that the command names, those with more flags (`@file`) among them."""
    words = [match[1] if (match := _FOLDER_FLAG.fullmatch(word)) else word.removeprefix("@") for word in command[1:]]
    return [Path(word) for word in words if word and os.path.exists(word)]  # noqa: PTH110


def _make_words(rules: str) -> Iterable[str]:
    for word in _MAKE_WORD.findall(rules.replace("\\\n", " ")):
        yield re.sub(r"\\(.)", r"\1", word).replace("$$", "$")


def _is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, this takes a line that is too long to be a name."""
    return os.path.isfile(path)  # noqa: PTH113
