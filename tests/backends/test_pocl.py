"""Patching the PoCL wheel's memory is the last resort. Most processors do not need it, so the record is made up."""

import ctypes
import sys
from types import SimpleNamespace

import pytest

from conformance.backends.opencl_backend import OpenCLBackend
from conformance.spec.errors import Unavailable
from conformance.spec.target import Target


def device(version, processor):
    name = ctypes.create_string_buffer(processor)
    record = (ctypes.c_uint64 * 512)(7, 1 << 62, ctypes.addressof(name))
    platform = SimpleNamespace(name="Portable Computing Language")
    kept = {"kept": name, "record": record, "int_ptr": ctypes.addressof(record)}
    return SimpleNamespace(name=f"PoCL {version}", driver_version=version, platform=platform, **kept)


def opened(monkeypatch, *devices):
    platforms = [SimpleNamespace(get_devices=lambda each=each: [each]) for each in devices]
    library = SimpleNamespace(
        get_platforms=lambda: platforms, Error=OSError, CommandQueue=id, Context=id, VERSION_TEXT=""
    )
    monkeypatch.setitem(sys.modules, "pyopencl", library)
    monkeypatch.setitem(sys.modules, "pyopencl.array", SimpleNamespace(Array=None))
    return OpenCLBackend(Target("opencl", None, 0)).describe()


def processor_of(device):
    return ctypes.string_at(device.record[2])


def test_the_wheel_is_patched_only_where_it_cannot_compile_and_the_results_say_so(monkeypatch):
    known, unknown = device("3.0-rc2", b"haswell"), device("3.0-rc2", b"generic")
    assert opened(monkeypatch, known).settings == () and processor_of(known) == b"haswell"
    (setting,) = opened(monkeypatch, unknown).settings
    assert setting == f"PoCL was patched in memory, to compile for {processor_of(unknown).decode()}"
    assert processor_of(unknown) != b"generic"


def test_an_installed_driver_comes_first(monkeypatch):
    wheel = device("3.0-rc2", b"generic")
    assert opened(monkeypatch, wheel, device("3.1", b"znver3")).name == "PoCL 3.1"
    assert processor_of(wheel) == b"generic"


def test_the_patch_can_be_switched_off(monkeypatch):
    wheel = device("3.0-rc2", b"generic")
    monkeypatch.setenv("CONFORMANCE_PATCH_POCL", "0")
    with pytest.raises(Unavailable, match="forbids patching"):
        opened(monkeypatch, wheel)
    assert processor_of(wheel) == b"generic"
