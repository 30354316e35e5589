"""Reading a user's sources: which file registers an op, which may define a function, and where headers are."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from conformance.backends.emulator.headers import is_supplied, why_not_emulated
from conformance.spec.errors import UsageError, unknown_name
from conformance.spec.text import listed

DEVICE_SUFFIXES = (".cu", ".xpu")
_SOURCE_SUFFIXES = (*DEVICE_SUFFIXES, ".cc", ".cpp")
_MOST_FILES, _MOST_FOLDERS_UP = 100_000, 4
# FastDeploy's macro `PD_BUILD_STATIC_OP` puts this before a name.
_STATIC = "static_op_"
_COMMENT = re.compile(r'("(?:\\.|[^"\\\n])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_INCLUDE = re.compile(r'(?:^\s*#\s*include|__has_include\s*\()\s*([<"])([^>"\n]+)', re.MULTILINE)
_PADDLE_OP = re.compile(r"\bPD_BUILD_(STATIC_)?OP\s*\(([\w\s#]+)\)")
_MACRO = re.compile(r"^\s*#\s*define\s+(\w+)\(([^)]*)\)((?:.*\\\n)*.*)", re.MULTILINE)
# It starts a line, and is not `static`, so another file can call it.
_FUNCTION = re.compile(r"^(?!static|\s|#|.*__device__)[^;{}()=\n]*?(\w+)\s*\([^;{}]*\)\s*\{", re.MULTILINE)
_TORCH_OP = re.compile(r'\.\s*(?:def|impl)\s*\(\s*"(?:\w+::)?(\w+)')
_TORCH_MODULE = re.compile(r"\b(TORCH_LIBRARY|PYBIND11_MODULE)\w*\s*\(\s*(\w+)")


def is_device_source(place: Path | str) -> bool:
    return isinstance(place, Path) and (place.suffix in DEVICE_SUFFIXES or place.is_dir())


@dataclass(frozen=True)
class Registration:
    framework: str
    name: str  # as the framework knows it
    file: Path
    module: str = ""  # torch's namespace, or the Python module
    is_python_module: bool = False


@dataclass
class Includes:
    """What one source includes, directly or through its own headers."""

    names: set[str] = field(default_factory=set)
    flags: list[str] = field(default_factory=list)
    headers: list[Path] = field(default_factory=list)


class Project:
    """A user's sources at `place`, which is a folder or a file.

    The other files of that file's folder are read only if they are needed.
    """

    def __init__(self, place: Path) -> None:
        self.place = place.resolve()
        self.folder = self.place if self.place.is_dir() else self.place.parent
        self.given = [] if self.place.is_dir() else [self.place]
        self._texts: dict[Path, str] = {}

    def text_of(self, file: Path) -> str:
        """Return the file's text without its comments."""
        if file not in self._texts:
            self._texts[file] = _COMMENT.sub(r"\1", file.read_text("utf-8-sig", "replace"))
        return self._texts[file]

    @cached_property
    def _files(self) -> list[Path]:
        files: list[Path] = []
        for folder, folders, names in os.walk(self.folder):
            folders[:] = [each for each in folders if not each.startswith(".") and each != "site-packages"]
            files += [Path(folder, name) for name in names if not name.startswith(".")]
            if len(files) > _MOST_FILES:
                raise UsageError(f"{self.folder} holds over {_MOST_FILES:,} files; name the folder of the op's sources")
        return sorted(files)

    @cached_property
    def sources(self) -> list[Path]:
        return [each for each in self._files if each.suffix in _SOURCE_SUFFIXES and each.is_file()]

    def registered_as(self, op: str) -> str | None:
        """Return the name that an op has here. Its own may start with a module's, or end with a form's."""
        names = (op.replace(".", "_"), *reversed(op.split(".")))
        return next((name for name in names if self._registrations_of(name)), None)

    def registrations_with(self, framework: str, name: str) -> list[Registration]:
        if (found := self.registrations(name))[0].framework != framework:
            raise UsageError(
                f"{self.place} registers {name} with {found[0].framework}, so it cannot run on {framework}"
            )
        return found

    def registrations(self, name: str) -> list[Registration]:
        """Return where the op is registered, or raise `UsageError`.

        torch's op may be defined in one file and implemented in another.
        """
        found = self._registrations_of(name)
        if not found:
            known = {each.name.removeprefix(_STATIC) for file in self.sources for each in self._registered_in(file)}
            if not known:
                raise UsageError(f"{self.place} registers no op with PD_BUILD_OP, TORCH_LIBRARY or PYBIND11_MODULE")
            raise UsageError(f"{self.place}: {unknown_name('op', name, known)}")
        if found[0].framework == "paddle" and len(found) > 1:
            files = listed([str(each.file.relative_to(self.folder)) for each in found])
            raise UsageError(f"{self.place} registers {name} in {files}; name one of them, or a folder with only one")
        return found

    def _registrations_of(self, name: str) -> list[Registration]:
        def within(files: Sequence[Path]) -> list[Registration]:
            found = [each for file in files for each in self._registered_in(file)]
            found = [each for each in found if each.name.removeprefix(_STATIC) == name.removeprefix(_STATIC)]
            return [each for each in found if each.name == name] or found

        return within(self.given) or within(self.sources)

    def _registered_in(self, file: Path) -> list[Registration]:
        text = self.text_of(file)
        found = [Registration("paddle", name, file) for name in _paddle_ops(text)]
        # Paddle's users write Python modules too.
        if (module := _TORCH_MODULE.search(text)) and not found and "paddle::" not in text:
            is_python = module[1] == "PYBIND11_MODULE"
            found = [Registration("torch", name, file, module[2], is_python) for name in _TORCH_OP.findall(text)]
        return list(dict.fromkeys(found))

    def is_for_the_xpu(self, source: Path, includes: Includes) -> bool:
        if source.suffix in DEVICE_SUFFIXES:
            return source.suffix == ".xpu"
        if any("xpu/" in each for each in includes.names):
            return True
        return {each.suffix for each in self.sources}.intersection(DEVICE_SUFFIXES) == {".xpu"}

    def may_define(self, name: str, user: Path) -> list[Path]:
        """Return the sources that mention the name. Those that seem to define it come first, the nearest ahead."""
        word = re.compile(rf"\b{re.escape(name)}\b")
        definition = re.compile(rf"{word.pattern}[^;{{}}]*\)[\s\w]*\{{")
        found = [each for each in _nearest_first(self.sources, user) if word.search(self.text_of(each))]
        return sorted(found, key=lambda each: not definition.search(self.text_of(each)))

    def files_behind(self, name: str) -> list[Path]:
        """Return the files that an op seems to need, with their own headers. Only a build can tell exactly."""
        files = [*self.given, *(each.file for each in self.registrations(name))]
        searched = self.sources if is_device_source(self.place) else ()
        # Another op's file may well have a function of the same name.
        defined = {each: _FUNCTION.findall(self.text_of(each)) for each in searched if not self._registered_in(each)}
        for file in files:
            words = set(re.findall(r"\w+", self.text_of(file)))
            if file.suffix in DEVICE_SUFFIXES:  # a kernel calls only its own file's functions
                words.difference_update(_FUNCTION.findall(self.text_of(file)))
            files += [each for each, names in defined.items() if each not in files and not words.isdisjoint(names)]
        headers = (each for file in files for each in self.includes_of(file, ()).headers)
        return list(dict.fromkeys([*files, *headers]))

    def includes_of(self, source: Path, searched: Sequence[Path]) -> Includes:
        """Return the headers that a source includes, and the flags with which the compiler finds them.

        `searched` are the user's own include folders. Any other folder that holds a header is found here.
        """
        includes, files = Includes(), [source]
        for file in files:
            for mark, name in _INCLUDE.findall(self.text_of(file)):
                includes.names.add(name)
                is_quoted, known = mark == '"', [*([file.parent] if mark == '"' else []), *searched]
                may_be_own = (is_quoted or "/" in name) and not is_supplied(name) and not why_not_emulated(name)
                folders = (each for each in self._folders_to_try(name, file, known) if (each / name).is_file())
                if folder := next(folders, None) if may_be_own else None:
                    files += {(folder / name).resolve()}.difference(files)
                    # Neither flag lets a user's header hide one of the system's.
                    flag = f"{'-iquote' if is_quoted else '-idirafter'}{folder}"
                    includes.flags += [flag] if folder not in known and flag not in includes.flags else []
        includes.headers = files[1:]
        return includes

    def _folders_to_try(self, header: str, user: Path, known: Sequence[Path]) -> Iterator[Path]:
        yield from known
        for folder in user.parents[: len(user.parents) - len(self.folder.parents) + _MOST_FOLDERS_UP]:
            yield from (folder, folder / "include")
        depth = len(Path(header).parts)
        namesakes = [each for each in self._files if each.parts[-depth:] == Path(header).parts]
        yield from (each.parents[depth - 1] for each in _nearest_first(namesakes, user))


def _paddle_ops(text: str) -> Iterator[str]:
    """Yield the names that a file registers, also through a macro that it defines."""
    code = _MACRO.sub("", text)
    yield from (_STATIC * bool(static) + name.strip() for static, name in _PADDLE_OP.findall(code))
    for macro, parameters, body in _MACRO.findall(text):
        for static, pasted in _PADDLE_OP.findall(body):
            for arguments in re.findall(rf"\b{macro}\s*\(([^()]*)", code):
                values = dict(zip(*(re.split(r"\s*,\s*", x.strip()) for x in (parameters, arguments)), strict=False))
                yield _STATIC * bool(static) + "".join(values.get(each, each) for each in re.findall(r"\w+", pasted))


def _nearest_first(files: Sequence[Path], origin: Path) -> list[Path]:
    return sorted(files, key=lambda each: -len(os.path.commonpath([each, origin])))
