"""The daemon that bench-cli and bench-python load."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def serve(*options: str) -> Iterator[int]:
    """Runs the `filterd` on PATH, and gives its port on loopback."""
    command = ["filterd", "serve", "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            log = ""
            for line in daemon.stderr or ():
                log += line
                if address := re.search(r"listening on \S+:(\d+)", line):
                    yield int(address[1])
                    return
            raise SystemExit(log)
        finally:
            daemon.kill()  # a clean stop would save what is about to be deleted
