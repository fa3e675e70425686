"""Running filterd, and speaking raw RESP to it."""

import os
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

BUILD = Path(os.environ.get("FILTERD_BUILD", Path(__file__).parents[2] / "build")).resolve()
FILTERD = BUILD / "filterd"
# The same program, linked to the stand-in CUDA runtime.
FILTERD_STANDIN = BUILD / "tests" / "filterd-standin"
TIMEOUT_S = 60


def run(*args, stdin=b"", binary=FILTERD, status=0, **options):
    """Runs filterd to its end, and checks the exit status unless that is None."""
    command = [binary, *map(str, args)]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=TIMEOUT_S, **options)
    assert status is None or done.returncode == status, done.stderr.decode(errors="replace")
    return done


class ReplyError(Exception):
    """An error reply."""


def encode(*args):
    words = [arg if isinstance(arg, bytes) else str(arg).encode() for arg in args]
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


def bits(bitmap, n_keys):
    assert len(bitmap) == (n_keys + 7) // 8
    return [bool(bitmap[i // 8] >> i % 8 & 1) for i in range(n_keys)]


class Connection:
    def __init__(self, port, wrap=lambda plain: plain, source=None, path=None):
        if path:
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(str(path))
            self.socket.settimeout(TIMEOUT_S)
        else:
            self.socket = wrap(socket.create_connection(("127.0.0.1", port), TIMEOUT_S, source))
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.stream = self.socket.makefile("rb")

    def close(self):
        self.stream.close()
        self.socket.close()

    def send(self, *args):
        self.socket.sendall(encode(*args))

    def read(self):
        """The next reply. An error reply is returned, not raised."""
        line = self.stream.readline()
        if not line.endswith(b"\r\n"):
            raise ConnectionError("the server closed the connection")
        kind, text = chr(line[0]), line[1:-2]
        if kind == "_" or (kind in "$*" and text == b"-1"):
            return None
        if kind in "$=":
            body = self.stream.read(int(text) + 2)
            if len(body) < int(text) + 2:
                raise ConnectionError("the server closed the connection")
            return body[:-2]
        if kind in "*~>":
            return [self.read() for _ in range(int(text))]
        if kind == "%":
            return {self.read(): self.read() for _ in range(int(text))}
        if kind == "-":
            return ReplyError(text.decode("latin-1"))
        return {"+": bytes, ":": int, ",": float, "#": b"t".__eq__}[kind](text)

    def __call__(self, *args):
        """Sends one command and returns its reply, raising an error reply."""
        self.send(*args)
        reply = self.read()
        if isinstance(reply, ReplyError):
            raise reply
        return reply

    def fields(self, *args):
        """A map reply, in either protocol, with text for names."""
        reply = self(*args)
        flat = isinstance(reply, list)
        pairs = zip(reply[::2], reply[1::2], strict=True) if flat else reply.items()
        return {name.decode(): value for name, value in pairs}

    def info(self):
        return dict(re.findall(r"(?m)^(\w+):(.*)\r$", self("INFO").decode()))


class Daemon:
    """`filterd serve` on a free loopback port, with its log and default state in `folder`."""

    def __init__(self, folder, *args, binary=FILTERD, env=None, **options):
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".log", delete=False) as log:
            self.log_path = Path(log.name)
            self.process = subprocess.Popen(
                [binary, "serve", "--port", "0", *map(str, args)],
                stderr=log,
                env={**os.environ, "XDG_STATE_HOME": str(folder), **(env or {})},
                **options,
            )
        try:
            self.path, port = self.wait_for_log(r"listening on (?:'(.*)'|\S+:(\d+))").groups()
            self.port = int(port or 0)
        except AssertionError:
            self.kill()
            raise
        self.address = f"127.0.0.1:{self.port}"

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, pattern):
        deadline = time.monotonic() + TIMEOUT_S
        while True:
            running = self.process.poll() is None
            if match := re.search(pattern, self.log()):
                return match
            assert running and time.monotonic() < deadline, f"no {pattern!r} in:\n{self.log()}"
            time.sleep(0.005)

    def connect(self, **options):
        return Connection(self.port, **{"path": self.path, **options})

    def stop(self):
        """Sends SIGTERM and returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(TIMEOUT_S)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
