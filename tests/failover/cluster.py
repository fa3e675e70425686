"""Three daemons and three Sentinels, set up by the code blocks of docs/operations.md."""

import re
import signal
import subprocess
import time
from contextlib import closing, suppress
from datetime import datetime
from pathlib import Path

import filterd
from harness import FILTERD, TIMEOUT_S, Connection, ReplyError
from network import NODES
from nodes import tables

PAGE = (Path(__file__).parents[2] / "docs" / "operations.md").read_text()
SECTION = re.search(r"(?ms)^## Three nodes.*?^## ", PAGE)[0]
BLOCKS = re.findall(r"(?ms)^```\w+\n(.*?)^```", SECTION)
DOWN_AFTER_S = int(re.search(r"down-after-milliseconds filterd (\d+)", SECTION)[1]) / 1000
PASSWORD, SECRET = "for-daemons", "for-sentinels"
PROGRAMS = ("daemon", "sentinel")


def wait_until(what, condition):
    """Returns the condition's value. A node that does not answer yet is no failure."""
    deadline, last = time.monotonic() + TIMEOUT_S, None
    while time.monotonic() < deadline:
        try:
            if result := condition():
                return result
        except (OSError, ReplyError) as error:
            last = error
        time.sleep(0.1)
    raise AssertionError(f"waited in vain until {what}; last error: {last!r}")


class Cluster:
    """`is_hurried` shortens Sentinel's rounds, which take 10 s to demote a returning primary."""

    def __init__(self, folder, network, is_hurried, options=(), tls=None):
        self.folder, self.network, self.is_hurried = folder, network, is_hurried
        self.options, self.tls = options, tls
        self.processes = {}
        (folder / "password").write_text(PASSWORD)
        for i in NODES:
            daemon, sentinel = self.block("min-replicas", i), self.block("sentinel monitor", i)
            if tls:
                daemon += self.block("tls-primary-ca", i)
                sentinel += self.block("tls-port", i)
            self.path("daemon", i, ".conf").write_text(daemon)
            self.path("sentinel", i, ".conf").write_text(sentinel)

    def block(self, words, node):
        """The one block that holds `words`, with this cluster's paths and addresses."""
        (text,) = [text for text in BLOCKS if words in text]
        network = self.network
        changes = {
            r"/etc/(filterd|redis)": self.folder,
            r"0\.0\.0\.0": network.bind,
            r"(port =|-p) 7379": rf"\1 {network.ports[node]}",
            r"10\.0\.0\.1 7379": f"{network.hosts[0]} {network.ports[0]}",
            r"\b26379\b": network.sentinel_ports[node],
            "redis-cli": "redis-cli --tls --cacert ca.crt" if self.tls else "redis-cli",
            "PASSWORD": PASSWORD,
            "SECRET": SECRET,
        }
        for pattern, value in changes.items():
            text = re.sub(pattern, str(value), text)
        return text

    def shell(self, words, node):
        command = ["bash", "-c", self.block(words, node)]
        with self.network.at(node):
            return subprocess.check_output(command, cwd=self.folder, text=True, timeout=TIMEOUT_S)

    def path(self, program, node, suffix):
        return self.folder / f"{program}{node}{suffix}"

    def start(self, program, node):
        config = self.path(program, node, ".conf")
        command = ["redis-sentinel", config]
        if program == "daemon":
            command = [FILTERD, "serve", "--config", config, *self.options]
            command += ["--data-dir", self.path(program, node, ""), "--engine", "cpu"]
        with self.network.at(node), self.path(program, node, ".log").open("ab") as log:
            self.processes[program, node] = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],  # none outlives a killed pytest
                stdout=log,
                stderr=log,
                cwd=self.folder,
            )
        wait_until(f"{program} {node} starts", lambda: self.ask(program, node, "PING"))
        if program == "sentinel":
            # A Sentinel that was frozen abstains for 30 s, which would add to the next fault.
            periods_ms = ["tilt-period", 1000]
            periods_ms += ["info-period", 300, "publish-period", 200] if self.is_hurried else []
            with suppress(ReplyError):  # before Redis 7
                self.ask(program, node, "SENTINEL", "DEBUG", *periods_ms)

    def start_all(self):
        for i in NODES:
            self.start("daemon", i)
        assert [self.shell("REPLICAOF", i) for i in NODES[1:]] == ["OK\n"] * 2
        wait_until("the replicas follow", lambda: self.are_in_step(0))
        for i in NODES:
            self.start("sentinel", i)
        assert self.settle() == self.node_at(*self.shell("GET-MASTER", 1).split())

    def kill(self, program, node):
        process = self.processes.pop((program, node))
        process.kill()
        process.wait()

    def signal(self, program, node, number):
        self.processes[program, node].send_signal(number)

    def stop_cleanly(self):
        for i in NODES:
            self.signal("daemon", i, signal.SIGTERM)
        assert [self.processes["daemon", i].wait(TIMEOUT_S) for i in NODES] == [0] * 3

    def close(self):
        for key in list(self.processes):
            self.kill(*key)

    def connect(self, program, node, timeout_s=TIMEOUT_S):
        """From within the node, so no cut link is in the way."""

        def wrap(plain):
            plain.settimeout(timeout_s)
            return self.tls.wrap_socket(plain, server_hostname="127.0.0.1") if self.tls else plain

        is_daemon = program == "daemon"
        ports = self.network.ports if is_daemon else self.network.sentinel_ports
        with self.network.at(node):
            connection = Connection(ports[node], wrap)
        try:
            connection("AUTH", PASSWORD if is_daemon else SECRET)
        except BaseException:
            connection.close()
            raise
        return connection

    def ask(self, program, node, *command):
        with closing(self.connect(program, node)) as connection:
            return connection(*command)

    def info(self, program, node):
        with closing(self.connect(program, node)) as connection:
            return connection.info()

    def sentinel_addresses(self):
        return [(self.network.hosts[i], self.network.sentinel_ports[i]) for i in NODES]

    def client(self, **options):
        return filterd.SentinelClient(
            self.sentinel_addresses(),
            password=PASSWORD,
            sentinel_password=SECRET,
            **{f"sentinel_{name}": value for name, value in options.items()},
            **options,
        )

    def node_at(self, host, port):
        return list(zip(self.network.hosts, self.network.ports, strict=False)).index(
            (host, int(port))
        )

    def are_in_step(self, primary):
        infos = [self.info("daemon", i) for i in NODES]
        all_answer = all(info["out_of_step"] == "0" for info in infos)
        return (
            all_answer
            and infos.pop(primary)["role"] == "master"
            and all(
                info["role"] == "slave"
                and self.node_at(info["master_host"], info["master_port"]) == primary
                and info["master_link_status"] == "up"
                for info in infos
            )
        )

    def view_of(self, node):
        """The primary, if this node's Sentinel sees all well and is ready for another fault."""
        with closing(self.connect("sentinel", node)) as connection:
            primary = connection.fields("SENTINEL", "MASTER", "filterd")
            replicas, peers = (
                [
                    dict(zip(row[::2], row[1::2], strict=True))
                    for row in connection("SENTINEL", kind, "filterd")
                ]
                for kind in ("REPLICAS", "SENTINELS")
            )
            is_well = (
                primary["flags"] == b"master"
                and [row[b"flags"] for row in replicas + peers]
                == [b"slave"] * 2 + [b"sentinel"] * 2
                and connection.info()["sentinel_tilt"] == "0"
            )
        return self.node_at(primary["ip"].decode(), primary["port"]) if is_well else None

    def settle(self):
        """Waits until all six agree, and returns the primary."""

        def agreed():
            for key, process in self.processes.items():
                assert process.poll() is None, f"{key} ended by itself: see {self.folder}"
            views = {self.view_of(i) for i in NODES}
            return len(views) == 1 and None not in views and self.are_in_step(*views) and views

        return wait_until(f"the cluster in {self.folder} settles", agreed).pop()

    def verdicts(self):
        """The Unix time and the node of each choice of a primary that was carried out."""
        logs = "".join(self.path("sentinel", i, ".log").read_text() for i in NODES)
        choice = r"(?m)^\d+:X (.*) . \+selected-slave slave \S+ (\S+) (\d+)"
        found = re.findall(choice + r"(?s:(?!-failover-abort|\+selected).)*?\+promoted-slave", logs)
        return sorted(
            (datetime.strptime(when, "%d %b %Y %H:%M:%S.%f").timestamp(), self.node_at(host, port))
            for when, host, port in found
        )

    def tables(self, node):
        with closing(self.connect("daemon", node)) as call:
            return tables(call)
