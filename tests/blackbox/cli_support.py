"""What the tests of the subcommands share."""

import hashlib
import json
import select
import subprocess
from contextlib import contextmanager

from harness import FILTERD, TIMEOUT_S, run


def lines(keys, end=b"\n"):
    return b"".join((key if isinstance(key, bytes) else str(key).encode()) + end for key in keys)


def sha1s(first, count):
    return [hashlib.sha1(b"%d" % i).hexdigest().encode() for i in range(first, first + count)]


def build(path, keys, *args):
    run("build", "-o", path, *args, stdin=lines(keys))
    return path


def reserve(daemon, name, *words, kind="BLOOM", capacity=100_000):
    daemon.connect()("FD.RESERVE", name, kind, "CAPACITY", capacity, "ERROR", 1e-8, *words)
    return ["--server", daemon.address, name]


def info(path):
    return json.loads(run("info", path, "--json").stdout)


def count(*args, stdin=b""):
    done = run("query", "-c", *args, stdin=stdin, status=None)
    assert done.returncode == (done.stdout == b"0\n"), done.stderr
    return int(done.stdout)


@contextmanager
def started(*args, **options):
    """A running filterd with unbuffered pipes, which is killed at the end if need be."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([FILTERD, *map(str, args)], bufsize=0, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def feed(process, data):
    """Writes all of `data`, which an unbuffered pipe may take in parts."""
    left = memoryview(data)
    while left:
        left = left[process.stdin.write(left) :]


def read_line(process):
    assert select.select([process.stdout], [], [], TIMEOUT_S)[0], "nothing was printed"
    return process.stdout.readline()
