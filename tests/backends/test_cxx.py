"""A cached build is used only while every file that the compiler read is unchanged."""

import ctypes
import subprocess

import pytest

from conformance.backends import cxx
from conformance.backends.cxx import build_library


@pytest.fixture
def value(cli, monkeypatch):
    monkeypatch.setenv("CONFORMANCE_CACHE", str(cli.folder / "cache"))
    monkeypatch.chdir(cli.folder)

    def built(source, flags):
        monkeypatch.setenv("CXXFLAGS", flags)
        library = build_library(cli.write("src/k.cc", source), [])
        return ctypes.CDLL(str(library)).value(), library

    return built


FUNCTION = 'extern "C" int value() { return VALUE; }\n'


@pytest.mark.parametrize(
    ("source", "flags", "file", "text"),
    [
        ('#include "a.h"\n' + FUNCTION, "-I'my inc'", "my inc/a.h", "#define VALUE {}"),
        ("#include <a.h>\n" + FUNCTION, "-isystem inc", "inc/a.h", "#define VALUE {}"),
        ('#define NAME "a.inl"\n#include NAME\n' + FUNCTION, "", "src/a.inl", "#define VALUE {}"),
        (FUNCTION, "-include a.h", "a.h", "#define VALUE {}"),
        (FUNCTION, "@flags", "flags", "-DVALUE={}"),
        ("extern int VALUE;\n" + FUNCTION, "other.cc", "other.cc", "int VALUE = {};"),
    ],
)
def test_a_change_to_any_input_gives_a_new_build(cli, value, source, flags, file, text):
    cli.write(file, text.format(1))
    first, library = value(source, flags)
    built_at = library.stat().st_mtime_ns
    assert value(source, flags) == (1, library) and library.stat().st_mtime_ns == built_at
    cli.write(file, text.format(2))
    assert (first, value(source, flags)[0]) == (1, 2)


def test_a_new_header_that_hides_the_old_one_gives_a_new_build(cli, value):
    cli.write("inc/a.h", "#define VALUE 1")
    assert value('#include "a.h"\n' + FUNCTION, "-Iinc")[0] == 1
    cli.write("src/a.h", "#define VALUE 2")
    assert value('#include "a.h"\n' + FUNCTION, "-Iinc")[0] == 2


def test_a_change_to_a_static_library_gives_a_new_build(cli, value):
    for number in (1, 2):
        cli.write("lib/v.cc", f"int VALUE = {number};")
        subprocess.run("g++ -fPIC -c v.cc && ar rcs libv.a v.o", shell=True, cwd=cli.folder / "lib", check=True)
        assert value("extern int VALUE;\n" + FUNCTION, "-Llib -lv")[0] == number


def test_a_header_that_is_only_asked_about_gives_a_new_build(cli, value):
    source = '#if __has_include("fast.h")\n#define VALUE 2\n#else\n#define VALUE 1\n#endif\n' + FUNCTION
    assert value(source, "")[0] == 1
    cli.write("src/fast.h", "")
    assert value(source, "")[0] == 2


def test_a_source_that_is_saved_during_its_build_is_built_again(cli, value, monkeypatch):
    def compile_and_save(source, command, compile=cxx.run_compiler):
        printed = compile(source, command)
        source.write_text(FUNCTION.replace("VALUE", "2"))
        return printed

    with monkeypatch.context() as patch:
        patch.setattr(cxx, "run_compiler", compile_and_save)
        assert value(FUNCTION.replace("VALUE", "1"), "")[0] == 1
    assert value(FUNCTION.replace("VALUE", "2"), "")[0] == 2
