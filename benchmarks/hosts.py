"""Several hosts on one Linux machine, for tests and benchmarks. It needs root and iproute2.

Each host is a network namespace whose only link is a TUN device. A thread carries the IP packets
between them, so delay and partitions work on kernels without netem, and TCP itself feels them.
"""

import fcntl
import os
import secrets
import select
import shutil
import socket
import struct
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_TUN = Path("/dev/net/tun")
_TUNSETIFF, _BARE_PACKETS = 0x400454CA, 0x1001
_DESTINATION = slice(16, 20)  # In an IPv4 header.


def available() -> bool:
    probe = ["unshare", "--net", "--mount", "true"]
    tools = shutil.which("ip") and shutil.which("unshare") and _TUN.exists()
    return bool(tools) and subprocess.run(probe, capture_output=True).returncode == 0


class Hosts:
    def __init__(self, names: Sequence[str], delay: float) -> None:
        self.cut: set[str] = set()  # Packets to and from these hosts vanish.
        self.ips = {name: f"192.0.2.{number}" for number, name in enumerate(names, start=1)}
        tag = secrets.token_hex(3)
        self._spaces = {name: f"absa{tag}-{number}" for number, name in enumerate(names)}
        self._devices: dict[int, str] = {}
        self._delay = delay
        self._stop = threading.Event()

    def on(self, name: str) -> list[str]:
        """The start of a command that runs on that host."""
        return ["ip", "netns", "exec", self._spaces[name]]

    @contextmanager
    def running(self) -> Iterator["Hosts"]:
        with ExitStack() as stack:
            for name, space in self._spaces.items():
                _ip(f"netns add {space}")
                stack.callback(_ip, f"netns delete {space}")
                device = os.open(_TUN, os.O_RDWR)
                stack.callback(os.close, device)
                request = struct.pack("16sH22x", space.encode(), _BARE_PACKETS)
                fcntl.ioctl(device, _TUNSETIFF, request)
                self._devices[device] = name
                _ip(f"link set {space} netns {space}")
                _ip(f"-n {space} address add {self.ips[name]}/24 dev {space}")
                for link in ("lo", space):
                    _ip(f"-n {space} link set {link} up")
            wire = threading.Thread(target=self._carry)
            wire.start()
            stack.callback(wire.join)
            stack.callback(self._stop.set)
            yield self

    def _carry(self) -> None:
        routes = {socket.inet_aton(self.ips[name]): one for one, name in self._devices.items()}
        flying: deque[tuple[float, int, bytes]] = deque()
        while not self._stop.is_set():
            pause = max(flying[0][0] - time.monotonic(), 0) if flying else 0.2
            for source in select.select(list(self._devices), [], [], pause)[0]:
                packet = os.read(source, 2**16)
                target = routes.get(packet[_DESTINATION])
                if target and not self.cut & {self._devices[source], self._devices[target]}:
                    flying.append((time.monotonic() + self._delay, target, packet))
            while flying and flying[0][0] <= time.monotonic():
                with suppress(OSError):
                    os.write(*flying.popleft()[1:])


def _ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)
