"""Where three nodes live: in network namespaces, or else on loopback."""

import ctypes
import os
import random
import socket
import subprocess
from contextlib import contextmanager, nullcontext, suppress

CLONE_NEWNET = 0x40000000
NODES = range(3)
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def moved(move, *args):
    """Moves this thread to another namespace for a while."""
    with open("/proc/thread-self/ns/net") as home:
        checked(move(*args, CLONE_NEWNET))
        try:
            yield
        finally:
            checked(libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    """It has no name, so it clashes with none, and it ends with its last process however we die."""

    def __init__(self):
        with moved(libc.unshare):
            self.fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)

    def entered(self):
        """Sockets, threads and processes that this thread makes meanwhile stay inside."""
        return moved(libc.setns, self.fd)

    def ip(self, *commands):
        with self.entered():
            subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Namespaces:
    """Three nodes at the manual's addresses, on a bridge in the clients' namespace. No way out."""

    can_cut = True
    bind = "0.0.0.0"
    hosts = ["10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.254"]
    ports, sentinel_ports = [7379] * 3, [26379] * 3
    CLIENTS = 3

    def __init__(self):
        self.spaces = [Namespace() for _ in self.hosts]
        hub = self.spaces[self.CLIENTS]
        hub.ip(f"link add name eth0 address {self.mac(self.CLIENTS)} type bridge")
        for i in NODES:
            there = f"/proc/{os.getpid()}/fd/{self.spaces[i].fd}"
            peer = f"peer name eth0 address {self.mac(i)} netns {there}"
            hub.ip(f"link add name port{i} type veth {peer}", f"link set port{i} master eth0 up")
        for space, host in zip(self.spaces, self.hosts, strict=True):
            space.ip("link set lo up", f"address add {host}/24 dev eth0", "link set eth0 up")

    def close(self):
        for space in self.spaces:
            os.close(space.fd)

    @staticmethod
    def mac(i):
        return f"02:00:00:00:00:{i + 1:02x}"

    def at(self, place):
        return self.spaces[place].entered()

    def set_link(self, a, b, is_up):
        """Packets to a wrong hardware address vanish without an error, as on a cut cable."""
        for here, there in ((a, b), (b, a)):
            mac = self.mac(there if is_up else 99)
            self.spaces[here].ip(f"neigh replace {self.hosts[there]} lladdr {mac} dev eth0")


class Loopback:
    can_cut = False
    bind = "127.0.0.1"
    hosts = [bind] * 3
    CLIENTS = 3

    def __init__(self):
        """Ports below the kernel's own range, so that nothing takes one during a restart."""
        self.claims, ports = [], []
        while len(ports) < 6:
            port = random.SystemRandom().randrange(20_000, 32_000)
            claim = socket.socket(type=socket.SOCK_DGRAM)  # keeps parallel runs off the port
            self.claims.append(claim)
            with suppress(OSError):
                claim.bind((self.bind, port))
                socket.create_server((self.bind, port)).close()
                ports.append(port)
        self.ports, self.sentinel_ports = ports[:3], ports[3:]

    def close(self):
        for claim in self.claims:
            claim.close()

    def at(self, place):
        return nullcontext()


def best_network():
    try:
        return Namespaces()
    except PermissionError:
        return Loopback()
