"""Daemons that replicate on loopback, and keep their port and directory through restarts."""

import contextlib
import signal
import socket
import threading
import time

from harness import ReplyError

LEASE_S = 1.5
REFUSALS = ("LOADING", "MASTERDOWN", "NOREPLICAS", "READONLY", "UNCONFIRMED")


def eventually(check, timeout_s=30):
    """Waits for a true result, through refusals."""
    deadline = time.monotonic() + timeout_s
    while True:
        try:
            if result := check():
                return result
        except ReplyError as error:
            if not str(error).startswith(REFUSALS):
                raise
            result = error
        assert time.monotonic() < deadline, result
        time.sleep(0.02)


def code(call, *args):
    """The reply, or the first word of the error."""
    try:
        return call(*args)
    except ReplyError as error:
        return str(error).split()[0]


def tables(call):
    """Every filter's dump, by name."""
    dumps = {}
    for name in call("KEYS", "*"):
        cursor, chunks = 0, []
        while cursor := (reply := call("FD.DUMP", name, cursor))[0]:
            chunks.append(reply[1][24:])  # past what tells one dump from another
        dumps[name] = (chunks, call("PEXPIRETIME", name))
    return dumps


class Node:
    def __init__(self, serve, directory, *args, **options):
        self.serve, self.directory, self.args, self.options = serve, directory, args, options
        self.port = 0
        self.start()

    def start(self, *args):
        engine = () if "--engine" in self.args else ("--engine", "cpu")
        common = ("--data-dir", self.directory, "--threads", 1, "--port", self.port, *engine)
        self.daemon = self.serve(*common, *self.args, *args, **self.options)
        self.port, self.address = self.daemon.port, self.daemon.address
        self.call = self.daemon.connect()

    def __call__(self, *args):
        return self.call(*args)

    def restart(self):
        self.daemon.kill()
        self.start()

    def info(self, field):
        return self.call.info().get(field)

    def follow(self, other):
        self("REPLICAOF", "127.0.0.1", other.port)

    def await_step(self):
        eventually(lambda: self("BF.EXISTS", "none", "x") == 0)

    @contextlib.contextmanager
    def stopped(self):
        self.daemon.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.daemon.process.send_signal(signal.SIGCONT)


class Cable:
    """Forwards connections to a node. While it is cut, bytes wait as on a dead link."""

    def __init__(self, node):
        self.node, self.whole, self.sockets = node, threading.Event(), []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self.budget_bytes = float("inf")  # to the replica, after which it cuts itself
        self.whole.set()
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            near = self.listener.accept()[0]
            try:
                far = socket.create_connection(("127.0.0.1", self.node.port))
            except OSError:
                near.close()
                continue
            self.sockets += [near, far]
            for ends in ((near, far, 0), (far, near, 1)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink, counts):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self.budget_bytes -= counts * len(data)
                if self.budget_bytes < 0:
                    self.cut()
                self.whole.wait()
                sink.sendall(data)
        self.whole.wait()
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self.whole.clear()

    def mend(self):
        """With new connections."""
        for each in self.sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.budget_bytes = float("inf")
        self.whole.set()
