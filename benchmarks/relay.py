"""A slow line on loopback: a TCP relay that carries a fixed number of bits a second each way."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_CHUNK_BYTES = 4096


class _Direction:
    """One direction of the line, which all of its connections share."""

    def __init__(self, bits_per_second: float) -> None:
        self.carried = 0  # In bytes.
        self._seconds_per_byte = 8 / bits_per_second
        self._free_at, self._lock = 0.0, threading.Lock()

    def carry(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while chunk := source.recv(_CHUNK_BYTES):
                with self._lock:
                    start = max(self._free_at, time.monotonic() - 0.01)  # Sleeps overshoot.
                    self._free_at = arrival = start + len(chunk) * self._seconds_per_byte
                    self.carried += len(chunk)
                time.sleep(max(arrival - time.monotonic(), 0))
                target.sendall(chunk)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


class Relay:
    """While it is `running`, connections to `port` on loopback go on to `target_port`."""

    def __init__(self, target_port: int, bits_per_second: float) -> None:
        self.up, self.down = _Direction(bits_per_second), _Direction(bits_per_second)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self._target = "127.0.0.1", target_port

    @contextmanager
    def running(self) -> Iterator["Relay"]:
        with self._listener:
            threading.Thread(target=self._accept, daemon=True).start()
            try:
                yield self
            finally:
                self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=[client], daemon=True).start()

    def _connect(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=self.down.carry, args=[server, client], daemon=True)
            back.start()
            self.up.carry(client, server)
            back.join()
