"""A network with nothing but loopback, for collectives that would otherwise listen on every interface."""

import os
import shutil
import socket
import subprocess
import sys

from conformance.spec.errors import Unavailable

# Brings loopback up (SIOCSIFFLAGS with IFF_UP), and then keeps the namespace alive until its stdin closes.
_HOLD = (
    "import fcntl, socket, struct, sys; "
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1)); print('up', flush=True); sys.stdin.read()"
)


def has_only_loopback() -> bool:
    return all(name in ("lo", "lo0") for _, name in socket.if_nameindex())


class PrivateNetwork:
    def __init__(self) -> None:
        problem = "its collectives listen on every interface, and no network namespace can be made"
        if not (shutil.which("unshare") and shutil.which("nsenter")):
            raise Unavailable(f"{problem}: unshare and nsenter are not on the PATH")
        is_root = os.geteuid() == 0
        self._holder = subprocess.Popen(
            ["unshare", "--net", *([] if is_root else ["--map-root-user"]), sys.executable, "-I", "-c", _HOLD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        assert self._holder.stdout is not None
        if (answer := self._holder.stdout.readline().strip()) != "up":
            self.close()
            raise Unavailable(f"{problem}: {answer}")
        as_user = [] if is_root else ["--user", "--preserve-credentials"]
        #: The words to put before a command so that it runs inside.
        self.launcher = ["nsenter", f"--target={self._holder.pid}", "--net", *as_user]

    def close(self) -> None:
        self._holder.kill()
        self._holder.communicate()
