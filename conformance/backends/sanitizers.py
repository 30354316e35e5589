"""Running a worker under AddressSanitizer and UBSan, and reading what a sanitizer prints."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from conformance.spec.errors import Unavailable

# Without optimisation, a read whose value is never used still happens.
_FLAGS = "-fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -fno-omit-frame-pointer -g -O0"
_OPTIONS = {
    # Python and the frameworks are not built for it, and never free everything.
    "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0:detect_odr_violation=0:print_legend=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}
_PRELOAD_BEFORE = "CONFORMANCE_PRELOAD_BEFORE"

#: The first line of a finding by AddressSanitizer and its kin, UBSan, compute-sanitizer or Valgrind.
HEADLINE = re.compile(
    rb"^.*(?:(?:ERROR|WARNING): \w+Sanitizer|:\d+: runtime error: |"
    rb"========= (?:Invalid |Uninitialized |Error: Race|Barrier error)|==\d+== Invalid (?:read|write))",
    re.MULTILINE,
)
_PLACE = re.compile(r"(?P<file>[^\s()]+\.(?:c|cc|cpp|cxx|cu|cuh|h|hpp|py)):(?P<line>\d+)")
_NOISE = re.compile(
    r"^=+\d*=+ ?(ERROR: |WARNING: )?| on (unknown )?address 0x.*| at 0x\w+ thread.*|^\S+: (?=runtime error)"
)
_LIBRARY_FOLDERS = ("/usr/include/", "/site-packages/paddle/", "/site-packages/torch/", "libsanitizer")
_MOST_LINES = 12


def sanitizing_environment() -> dict[str, str]:
    """The runtime must be the first library of the process. It needs C++'s own loaded, to follow exceptions."""
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    if shutil.which(compiler[0]) is None:
        raise Unavailable(f"--sanitize needs a C++ compiler, and {compiler[0]} is not on the PATH")
    libraries = []
    for name in ("libasan.so", "libstdc++.so"):
        found = subprocess.run([*compiler, f"-print-file-name={name}"], capture_output=True, text=True).stdout.strip()
        if not Path(found).is_absolute():
            raise Unavailable(f"--sanitize needs {name}, which {compiler[0]} lacks")
        libraries.append(found)
    before = os.environ.get("LD_PRELOAD", "")
    return {
        **{name: ":".join(filter(None, [value, os.environ.get(name)])) for name, value in _OPTIONS.items()},
        "LD_PRELOAD": " ".join([*libraries, before]).strip(),
        _PRELOAD_BEFORE: before,
        "CXXFLAGS": f"{os.environ.get('CXXFLAGS', '')} {_FLAGS}".strip(),
    }


def leave_children_unsanitized() -> None:
    """A worker starts compilers, which the runtime would only slow down."""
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
