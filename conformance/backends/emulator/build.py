"""Building the sources that one op needs into a library. Each file is compiled alone, and kept in the cache."""

import ctypes
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from conformance.backends import blocks
from conformance.backends.cxx import LIST_INPUTS, build_library, built_once, compiler, run_compiler
from conformance.backends.emulator.headers import INCLUDE, supplied_folder, why_not_emulated
from conformance.backends.emulator.project import DEVICE_SUFFIXES, Project
from conformance.backends.emulator.rewrite import rewritten
from conformance.backends.emulator.variables import DECLARED
from conformance.spec.errors import UsageError
from conformance.spec.text import short_hash

_HERE = Path(__file__).parent
_RUNTIME = _HERE / "runtime"
_FLAGS = ["-std=c++17", *blocks.COMPILE_FLAGS, "-fPIC", "-w", "-fmax-errors=3", "-fwrapv", "-fsigned-char"]
_FLAGS += ["-ffp-contract=off", "-fno-gnu-unique", "-fno-omit-frame-pointer", "-U_FORTIFY_SOURCE"]
# The rewriter moves a token along its line, so a column would be wrong.
_FLAGS += ["-fno-show-column", "-fno-diagnostics-show-caret"]
# These make g++ call the runtime at each access. ThreadSanitizer's calls leave out a structure that a function returns.
_HOOKS = [
    "-fsanitize=kernel-address,alignment,integer-divide-by-zero",
    "--param=asan-instrumentation-with-call-threshold=0",
]
# With no optimisation, each access in the source still happens, on its own line.
_HOOKS += ["-O0", "--param=asan-stack=0", "--param=asan-globals=0", "-fno-builtin-memcpy", "-fno-builtin-memset"]
_LINK = ["-Wl,-Bsymbolic,--wrap=memcpy,--wrap=memset,-z,now"]
_BY_SUFFIX = {
    ".cu": ["-D__CUDACC__", "-D__NVCC__", "-D__CUDA_ARCH__=800", "-include", "emulator/cuda_device.h"],
    ".xpu": ["-include", "emulator/xpu_device.h"],
}
_MISSING_HEADER = re.compile(r"^(.*:\d+): fatal error: (\S+): No such file", re.MULTILINE)
_UNKNOWN_NAME = re.compile(r"was not declared|is not a member of|does not name a type|has not been declared")


@dataclass(frozen=True)
class BuildSettings:
    """How to build against Paddle or torch."""

    folder: Path
    compile_flags: Sequence[str]
    link_flags: Sequence[str]
    libraries: Sequence[Path]  # an op may leave to these whatever they and their own libraries define
    renames: Mapping[str, str] = field(default_factory=dict)  # from its names for a device to those that work here


@dataclass(frozen=True)
class _Object:
    source: Path
    path: Path
    defined: set[str]
    needed: dict[str, str]  # by symbol, its name in C++


@cache
def runtime_library() -> Path:
    sources = [str(_RUNTIME / f"{name}.cc") for name in ("accesses", "faults", "numbers", "races", "regions")]
    flags = ["-O2", "-fno-omit-frame-pointer", "-U_FORTIFY_SOURCE", "-fno-semantic-interposition", "-Wl,-Bsymbolic"]
    return build_library(_RUNTIME / "scheduler.cc", [*sources, f"-I{INCLUDE}", "-ldl"], flags)


def runtime_extension(name: str, framework: BuildSettings) -> Path:
    flags = [f"-I{INCLUDE}", *framework.compile_flags, str(runtime_library()), *framework.link_flags]
    return build_library(_RUNTIME / name, flags)


class Builder:
    """Compiles and links a project's sources for the emulator. `flags` are the user's include folders and defines."""

    def __init__(self, project: Project, framework: BuildSettings, flags: Sequence[str]) -> None:
        self._project, self._framework, self._flags = project, framework, flags
        self._searched = [Path(each.removeprefix("-I")) for each in flags if each.startswith("-I")]
        self._libraries = [ctypes.CDLL(str(each)) for each in (runtime_library(), *framework.libraries)]

    def library(self, sources: Sequence[Path]) -> Path:
        """Link these sources, and those of the project that define what they use."""
        objects = [self.compiled(each) for each in dict.fromkeys(sources)]
        for user in objects:
            for symbol in user.needed:
                if not any(symbol in each.defined for each in objects):
                    objects += [self._definer(symbol, user, objects)]
        # The linker keeps the first copy of an inline function, and only a device's has the hooks.
        first, *others = sorted(objects, key=lambda each: each.source.suffix not in DEVICE_SUFFIXES)
        libraries = [str(blocks.hook_object()), str(runtime_library()), *self._framework.link_flags]
        return build_library(first.path, [*(str(each.path) for each in others), *libraries, *_LINK])

    def _definer(self, symbol: str, user: _Object, taken: Sequence[_Object]) -> _Object:
        name, errors = user.needed[symbol], []
        for source in self._project.may_define(_last_word(name), user.source):
            try:
                if all(each.source != source for each in taken) and symbol in (found := self.compiled(source)).defined:
                    return found
            except UsageError as error:
                errors.append(error)
        raise (
            errors[0]
            if errors
            else UsageError(
                f"{user.source} uses {name}, which no source in {self._project.folder} defines. "
                "Name a folder that holds all the op's sources. A vendor's own library is not emulated."
            )
        )

    def compiled(self, source: Path) -> _Object:
        includes = self._project.includes_of(source, self._searched)
        is_xpu = self._project.is_for_the_xpu(source, includes)
        supplied = supplied_folder(includes.names)
        flags = [*_FLAGS, *self._framework.compile_flags]
        command = compiler(
            *("-x", "c++", str(source), f"-iquote{supplied}", f"-I{supplied}", f"-I{INCLUDE}", *flags),
            *(f"-DPADDLE_WITH_{'XPU' if is_xpu else 'CUDA'}", f"-DEMU_REWRITER={_rewriter_version(self._framework)}"),
            *(*_BY_SUFFIX.get(source.suffix, ["-include", "emulator/device.h"]), *includes.flags, *self._flags),
        )
        libraries = (str(INCLUDE), str(supplied), str(self._framework.folder), "/usr/include/", "/usr/lib/", "<")

        def make(output: Path) -> str:
            printed = run_compiler(source, [*command, "-E", *LIST_INPUTS, "-o", str(output)])
            text = output.read_text("utf-8", "surrogateescape")
            dialect, tag = "xpu" if is_xpu else "cuda", f"file_{short_hash(str(source))}"
            text = rewritten(text, lambda file: not file.startswith(libraries), dialect, self._framework.renames, tag)
            hooks = _HOOKS if source.suffix in DEVICE_SUFFIXES else []
            run_compiler(
                source, [*compiler("-x", "c++-cpp-output", "-", *flags), *hooks, "-c", "-o", str(output)], text
            )
            return printed

        try:
            path = built_once(source, command, "object.o", make)
        except UsageError as error:
            raise _explained(error) from None
        return _Object(source, path, *self._symbols_of(path))

    def _symbols_of(self, path: Path) -> tuple[set[str], dict[str, str]]:
        mangled, plain = (
            subprocess.check_output(["nm", "-gp", *option, path], text=True).splitlines() for option in ([], ["-C"])
        )
        rows = [(*line.split()[-2:], words.partition(" U ")[2]) for line, words in zip(mangled, plain, strict=True)]
        needed = {
            symbol: name
            for kind, symbol, name in rows
            if kind == "U" and symbol not in ("_GLOBAL_OFFSET_TABLE_", "__dso_handle", "atexit", blocks.HOOK)
            if not any(hasattr(library, symbol) for library in (*self._libraries, ctypes.pythonapi))
        }
        return {symbol for kind, symbol, _ in rows if kind != "U"}, needed


def _rewriter_version(framework: BuildSettings) -> str:
    return short_hash([each.read_text() for each in sorted(_HERE.glob("*.py"))], framework.renames)


def _last_word(name: str) -> str:
    """Return `f` for `void ns::f<int>(int)`."""
    while (shorter := re.sub(r"<[^<>]*>|\[[^][]*]", "", name)) != name:
        name = shorter
    return str(re.findall(r"\w+", name.partition("(")[0] or name)[-1])


def _explained(error: UsageError) -> UsageError:
    if missing := _MISSING_HEADER.search(re.sub(r"(?m)^\W*\| ", "", str(error))):
        place, header = missing.groups()
        remedy = "If it is yours, add its folder to `include_folders` in the config"
        return UsageError(f"{place.strip()}: {header} cannot be included. {why_not_emulated(header) or remedy}.")
    # Errors about our own names only follow from another.
    text = "\n".join(line for line in str(error).splitlines() if DECLARED not in line or "error" not in line)
    text = text if "error" in text else str(error).replace(DECLARED, "")
    hint = "\nIf that name is a vendor's, the emulator does not model it." if _UNKNOWN_NAME.search(text) else ""
    return UsageError(text + hint)
