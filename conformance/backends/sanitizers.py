"""Running a worker under a sanitizer, and reading what that prints."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from conformance.spec.errors import Unavailable
from conformance.spec.target import Target

# Without optimisation, a read whose value is never used still happens.
_FLAGS = "-fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -fno-omit-frame-pointer -g -O0"
_OPTIONS = {
    # Python and the frameworks are not built for it, and never free everything.
    "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0:detect_odr_violation=0:print_legend=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}
_PRELOAD_BEFORE = "CONFORMANCE_PRELOAD_BEFORE"

# The first line of a finding, by a tool that marks its lines as its own.
_HEADLINE = (
    r".*(?:(?:ERROR|WARNING): \w+Sanitizer|:\d+: runtime error: )"
    r"|.*========= (?:Invalid |Uninitialized |(?:Error|ERROR|WARNING): Race|Barrier error)"
    r"|==\d+== (?:Invalid |Conditional jump|Use of uninit|Mismatched free|Source and destination|Jump to the invalid)"
)
_ON_THE_HOST = ("numpy", "torch:cpu", "paddle:cpu", "paddle:sim")


@dataclass(frozen=True)
class Tool:
    """A sanitizer that starts the worker."""

    name: str  # a pattern for its program
    targets: Sequence[str]  # whose memory it sees
    headline: str = _HEADLINE
    not_checking: str | None = None  # what it says where it cannot work
    options: Sequence[str] = ()  # which it needs, unless the user gives another value
    environment: Mapping[str, str] = field(default_factory=dict)  # so that no allocator keeps memory out of its sight
    may_report_late: bool = False  # it prints from a process of its own, and keeps some findings until the end


_TOOLS = (
    Tool(
        r"compute-sanitizer|cuda-memcheck",
        ("torch:cuda", "paddle:gpu"),
        headline=r"========= (?!COMPUTE-SANITIZER|CUDA-MEMCHECK|\w+ SUMMARY: 0 )\S",
        not_checking=r"========= .*(?:Internal Sanitizer Error|Device not supported|before first instrumented API)",
        # Before CUDA 12.4, it does not follow a child process, and it waits only seconds for the first call.
        options=("--target-processes=all", "--launch-timeout=0"),
        environment={"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "FLAGS_use_system_allocator": "1"},
        may_report_late=True,
    ),
    Tool(
        r"mssanitizer",
        ("torch:npu", "paddle:npu"),
        headline=r"====== ?(?:ERROR|WARNING):",
        environment={"PYTORCH_NO_NPU_MEMORY_CACHING": "1", "FLAGS_use_system_allocator": "1"},
        may_report_late=True,
    ),
    Tool(
        r"oclgrind",
        ("opencl",),
        headline=r"Invalid (?:read|write|memory)|\w+-write data race|Work-group divergence|Uninitialized "
        r"|Controlflow depends|Oclgrind - OpenCL runtime error|OCLGRIND FATAL ERROR",
    ),
    Tool(
        r"valgrind",
        _ON_THE_HOST,
        options=(f"--suppressions={Path(__file__).with_name('valgrind.supp')}",),
        environment={"PYTHONMALLOC": "malloc"},
    ),
)
_OTHER_CHECK = re.compile(r"(?:--tool|-t)[= ](?!memcheck)")
_PLACE = re.compile(r"(?P<file>[^\s()]+\.(?:c|cc|cl|cpp|cxx|cu|cuh|h|hpp|py)):(?P<line>\d+)")
_NOISE = re.compile(
    r"^=+\d*=+ ?(ERROR: |WARNING: )?| on (unknown )?address 0x.*| at 0x\w+ thread.*|^\S+: (?=runtime error)"
)
_LIBRARY_FOLDERS = ("/usr/include/", "/site-packages/paddle/", "/site-packages/torch/", "libsanitizer")
_MOST_LINES, _LONGEST_SCRIPT = 12, 4096


def tool_in(launcher: Sequence[str]) -> Tool | None:
    return next((tool for tool in _TOOLS if _place_of(tool, launcher) is not None), None)


def _place_of(tool: Tool, launcher: Sequence[str]) -> int | None:
    return next((place for place, word in enumerate(launcher) if re.match(tool.name, Path(word).name)), None)


def with_its_options(launcher: Sequence[str]) -> list[str]:
    if (tool := tool_in(launcher)) is None:
        return list(launcher)
    given = {word.partition("=")[0] for word in launcher} - {"--suppressions"}
    after = 1 + (_place_of(tool, launcher) or 0)
    return [*launcher[:after], *(x for x in tool.options if x.partition("=")[0] not in given), *launcher[after:]]


def is_a_sanitizer(launcher: Sequence[str], environment: Mapping[str, str]) -> bool:
    return tool_in(launcher) is not None or "libasan" in environment.get("LD_PRELOAD", "")


def sees_bounds(launcher: Sequence[str], target: Target) -> bool:
    """Return whether a sanitizer would see an access past a tensor. With no tool, it is AddressSanitizer."""
    patterns = tool.targets if (tool := tool_in(launcher)) else _ON_THE_HOST
    is_another_check = tool is not None and _OTHER_CHECK.search(" ".join(launcher))
    return any(Target.parse(each).covers(target) for each in patterns) and not is_another_check


def headline_for(launcher: Sequence[str]) -> re.Pattern[bytes]:
    """Return the pattern for the first line of a finding under this launcher.

    A tool's own words count only under that tool, as a kernel may print the like.
    """
    own = tool.headline if (tool := tool_in(launcher)) else _HEADLINE
    return re.compile(f"^(?:{own}|{_HEADLINE})".encode(), re.MULTILINE)


def why_not_checking(launcher: Sequence[str], report: str) -> str | None:
    tool = tool_in(launcher)
    found = re.search(tool.not_checking + ".*", report) if tool and tool.not_checking else None
    return f"the sanitizer is not checking: {found[0].strip('= ')}" if found else None


def sanitizing_environment() -> dict[str, str]:
    """Return the environment variables that run a worker under AddressSanitizer and UBSan.

    The runtime must be the first library of the process. It needs C++'s own loaded, to follow exceptions.
    """
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    if shutil.which(compiler[0]) is None:
        raise Unavailable(f"--sanitize needs a C++ compiler, and {compiler[0]} is not on the PATH")
    libraries = []
    for name in ("libasan.so", "libstdc++.so"):
        found = subprocess.run([*compiler, f"-print-file-name={name}"], capture_output=True, text=True).stdout.strip()
        if not Path(found).is_absolute():
            raise Unavailable(f"--sanitize needs {name}, which {compiler[0]} lacks")
        libraries.append(_library_behind(Path(found)))
    before = os.environ.get("LD_PRELOAD", "")
    return {
        **{name: ":".join(filter(None, [value, os.environ.get(name)])) for name, value in _OPTIONS.items()},
        "LD_PRELOAD": " ".join([*libraries, before]).strip(),
        _PRELOAD_BEFORE: before,
        "CXXFLAGS": f"{os.environ.get('CXXFLAGS', '')} {_FLAGS}".strip(),
    }


def _library_behind(file: Path) -> str:
    """Return the path of the real library. On Red Hat's family of systems, `file` is a linker script that names it."""
    with file.open("rb") as stream:
        start = stream.read(_LONGEST_SCRIPT)
    named = None if start.startswith(b"\x7fELF") else re.search(rb"[^\s()]+\.so\.[\d.]+", start)
    return os.fsdecode(named[0]) if named else str(file)


def leave_children_unsanitized() -> None:
    """Put `LD_PRELOAD` back as it was. A worker starts compilers, which the runtime would only slow down."""
    if (before := os.environ.pop(_PRELOAD_BEFORE, None)) is not None:
        os.environ["LD_PRELOAD"] = before


def finding_in(report: str) -> tuple[str, str]:
    """One line that names the trouble and its place, and the start of the report."""
    lines = [line for line in report.splitlines() if line.strip("= ")]
    first_lines = [_NOISE.sub("", line).strip() for line in lines[:2]]
    second_names_the_access = len(first_lines) == 2 and first_lines[1].startswith(("READ", "WRITE"))
    headline = ", ".join(first_lines if second_names_the_access else first_lines[:1])
    places = [each[0] for each in _PLACE.finditer(report) if not any(part in each[0] for part in _LIBRARY_FOLDERS)]
    if places:
        headline += f" at {places[0]}"
    # Only the first three frames of a stack are kept. The rest are Python's own.
    own = [line for line in lines if not re.match(r"\s*#\d+ ", line) or re.match(r"\s*#[0-2] ", line)]
    return headline, "\n".join(own[:_MOST_LINES])
