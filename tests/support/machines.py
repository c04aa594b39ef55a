"""Real servers and nodes, as processes or on threads, and a federation for them on loopback."""

import os
import re
import socket
import subprocess
import threading
import time
from pathlib import Path

from absa_fl.core.address import Address
from absa_fl.deployment.folder import FederationFolder
from tests.support.files import site_folder
from tests.support.runs import ABSA_FL, SITES

PATIENCE = 180


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def new_federation(folder, names=SITES, host="127.0.0.1", port=None, level=None):
    """Without a `level`, its nodes make no key, and write nothing to the working folder."""
    federation = FederationFolder(folder)
    federation.create(Address(host, port or free_port()), names, level)
    return federation


def node_arguments(federation, name, *more, mode="split"):
    data = site_folder(name if name in SITES else SITES[0])
    return ["node", federation.invitation(name), "--data", data, "--mode", mode, *more]


class Process:
    """A command in a process group of its own, whose output can be waited for."""

    def __init__(self, arguments, on=(), program=ABSA_FL, **options):
        self.lines, self._read = [], 0
        self._process = subprocess.Popen(
            [*on, *program, *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
            **options,
        )
        self.pid = self._process.pid
        self._reader = threading.Thread(target=self._follow, daemon=True)
        self._reader.start()

    def _follow(self):
        with self._process.stdout as output:
            for line in output:
                self.lines.append(line)

    @property
    def said(self):
        return "".join(self.lines)

    def until(self, pattern):
        """Looks at the lines after the last one found."""
        deadline = time.monotonic() + PATIENCE
        while True:
            alive = self._reader.is_alive()
            for line in self.lines[self._read :]:
                self._read += 1
                if re.search(pattern, line):
                    return
            assert alive and time.monotonic() < deadline, f"No {pattern!r} in:\n{self.said}"  # noqa: PT018
            time.sleep(0.01)

    def signal(self, number):
        self._process.send_signal(number)

    def ends(self, status=0):
        ended = self._process.wait(PATIENCE)
        self._reader.join(PATIENCE)
        assert ended == status, self.said
        assert "Traceback" not in self.said, self.said
        return self.said

    def listens_on(self):
        """Its TCP ports."""
        own = Path("/proc", str(self.pid))
        tables = [table for table in (own / "net/tcp", own / "net/tcp6") if table.exists()]
        rows = [row.split() for table in tables for row in table.read_text().splitlines()[1:]]
        held = {os.path.realpath(link).rsplit(":", 1)[-1] for link in (own / "fd").iterdir()}
        return {int(r[1].split(":")[1], 16) for r in rows if r[3] == "0A" and f"[{r[9]}]" in held}

    def kill_group(self):
        """Whether anything was left in it."""
        self._process.poll()
        try:
            os.killpg(self.pid, 9)
        except ProcessLookupError:
            return False
        self._process.wait()
        return True
