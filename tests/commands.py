"""Running `conformance` in a fork of a process that has imported it. Imports would be most of a small test's time.

Each command still has a process of its own, so nothing that it does reaches the next.
"""

import atexit
import functools
import importlib
import os
import pkgutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import conformance
from conformance.spec.target import Target
from conformance.workers.execution.process import usual_environment
from conformance.workers.serving.channel import Channel, python_command
from conformance.workers.serving.template import Template

COMMAND = [sys.executable, "-m", "conformance"]
# They would start the command, a capture or pytest.
NOT_IMPORTED = ("conformance.__main__", "conformance.capture.", "conformance.fronts.pytest_plugin")


def read_by_python(environment):
    return {name: value for name, value in environment.items() if name.startswith(("PYTHON", "LD_"))}


USUAL_ENVIRONMENT = dict(os.environ)


def run_command(words, folder, environment):
    """The exit status, the output and the errors."""
    if read_by_python(environment) != read_by_python(USUAL_ENVIRONMENT):
        done = subprocess.run([*COMMAND, *words], cwd=folder, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr
    server().send((words, folder, dict(environment)))
    try:
        return server().receive()
    except BaseException:
        server.cache_clear()  # its next answer would be this command's
        raise


@functools.cache
def server():
    channel, theirs = Channel.open()
    process = subprocess.Popen(
        python_command(serve, theirs), env=USUAL_ENVIRONMENT, pass_fds=theirs, stdin=subprocess.DEVNULL, cwd="/"
    )
    for descriptor in theirs:
        os.close(descriptor)
    atexit.register(lambda: (channel.close(), process.wait()))
    return channel


def serve(*descriptors):
    channel = Channel(*descriptors)
    for module in pkgutil.walk_packages(conformance.__path__, "conformance."):
        if not module.name.startswith(NOT_IMPORTED):
            importlib.import_module(module.name)
    for target in ("numpy", "torch:cpu", "paddle:cpu", "paddle:sim:0"):
        Template.for_environment(usual_environment(), Target.parse(target))
    with suppress(EOFError):
        while request := channel.receive():
            with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
                if not (child := os.fork()):
                    channel.close()
                    become_command(*request, stdout, stderr)
                status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
                channel.send((status, *(Path(f"/dev/fd/{each.fileno()}").read_text() for each in (stdout, stderr))))


def become_command(words, folder, environment, stdout, stderr):
    from conformance.fronts.cli import main

    os.dup2(stdout.fileno(), 1)
    os.dup2(stderr.fileno(), 2)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    # As `python -m` leaves them. The tests' own folder is no part of a user's path.
    sys.argv[:], sys.path[0] = ["conformance", *words], str(folder)
    try:
        main()
    except SystemExit as end:
        os._exit(end.code or 0)
