"""A failed allocation or file call gives an error or a right answer, and no leak.

Each test fails a seeded sample of the calls in turn; tests/faults/run fails every one."""

import contextlib
import os
import random
import re
import shutil
import struct
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import pytest
from crash_model import BLOOM, FAR_FUTURE_MS, copy_filter, holds_all, packed, reserve, transact
from faults import Disk, preload
from harness import FILTERD_STANDIN, Connection, Daemon, ReplyError, run

N_SAMPLED = None if os.environ.get("FILTERD_EVERY_FAULT") else 10
LIBRARIES = ["fail_allocation", "fail_file"]
# NVIDIA's runtime, linked into the real program, crashes before main() if an allocation fails.
SWEPT = FILTERD_STANDIN
CUCKOO = ("CUCKOO", "ERROR", 1e-6)


def each_fault(attempt: Callable[[int], tuple[str, str]]) -> None:
    """`attempt` fails the call with that number, or none for 0, and gives its outcome and log."""
    outcomes: Counter[str] = Counter()

    def count_calls(number: int) -> int:
        outcome, log = attempt(number)
        totals = re.search(r"fault: (\d+) calls, (\d+) leaked", log)
        assert totals and totals[2] == "0", f"call {number}:\n{log}"
        assert number or outcome == "no error", log
        outcomes[outcome] += "fault: failed" in log
        return int(totals[1])

    numbers = range(1, count_calls(0) + 1)
    for number in random.Random(1).sample(numbers, min(N_SAMPLED or len(numbers), len(numbers))):
        count_calls(number)
    assert outcomes.total() > outcomes["no error"]
    print(f"\n{len(numbers)} calls: {dict(outcomes)}")


class Client:
    """Carries on past errors, and remembers the keys that it was promised."""

    def __init__(self, daemon: Daemon, promised: dict[str, list[int]]) -> None:
        self.daemon, self.promised = daemon, promised
        self.connection = daemon.connect()
        self.n_errors = 0

    def attempt(self, action: Callable[[Connection], object]) -> bool:
        try:
            action(self.connection)
            return True
        except (ReplyError, ConnectionError):
            self.n_errors += 1
            self.connection.close()
            self.connection = self.daemon.connect()
            return False

    def send(self, *command: object) -> bool:
        return self.attempt(lambda connection: connection(*command))

    def add(self, name: str, keys: list[int]) -> bool:
        if added := self.send("FD.MADD", name, *packed(keys)):
            self.promised[name] += keys
        return added

    def check(self) -> None:
        def look_up(connection: Connection) -> None:
            for name, keys in self.promised.items():
                assert holds_all(connection, name, keys), name
                if keys:
                    assert connection("BF.MEXISTS", name, *keys[:50]) == [1] * len(keys[:50])

        self.attempt(look_up)

    def work(self, suffix: str) -> None:
        bloom, cuckoo, large, copy, moved, merged = (name + suffix for name in "bclkmu")
        for name, spec, capacity in [(bloom, BLOOM, 20), (cuckoo, CUCKOO, 20), (large, BLOOM, 5e4)]:
            self.send(*reserve(name, spec, int(capacity)), "KEYS", "int")
            self.add(name, [*range(100), *range(20)])
        doomed = list(range(1000, 1050))
        if self.send("FD.MADD", cuckoo, *packed(doomed)):
            self.send("FD.MDEL", cuckoo, *packed(doomed))
        if self.attempt(lambda connection: copy_filter(connection, cuckoo, copy)):
            self.promised[copy] = list(self.promised[cuckoo])
        self.send("SAVE")
        keys = list(range(200, 300))
        steps = [("FD.MADD", name, *packed(keys)) for name in (bloom, large)]
        steps.append(("PEXPIREAT", cuckoo, FAR_FUTURE_MS))
        if self.attempt(lambda connection: transact(connection, steps)):
            self.promised[bloom] += keys
            self.promised[large] += keys
        if self.attempt(lambda connection: copy_filter(connection, bloom, "temporary")) and (
            self.send("RENAME", "temporary", moved)
        ):
            self.promised[moved] = list(self.promised[bloom])
        groups = ("GROUPS", struct.pack("<3I", 0, 40, 100))
        if self.send("FD.MADD", large, *groups, *packed(range(300, 400))):
            self.promised[large] += range(300, 400)
        self.send("FD.MEXISTS", large, *groups, *packed(keys))
        self.send(*reserve(merged, BLOOM, 50_000), "KEYS", "int")
        if self.send("FD.MERGE", merged, large):
            self.promised[merged] += self.promised[large]
        for command in [("INFO",), ("KEYS", "*"), ("FD.INFO", large)]:
            self.send(*command)
        self.check()
        self.connection.close()


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_daemon_outlives_any_one_failure(tmp_path, library):
    disk = Disk(tmp_path)
    loaded = disk.root / "loaded.flt"
    run("build", "--keys", "int", "-o", loaded, stdin=b"1\n2\n3\n")
    options = ["--data-dir", disk.root, "--load", f"f={loaded}", "--engine", "cpu", "--threads", 2]
    earlier = defaultdict(list, f=[1, 2, 3])
    daemon = Daemon(tmp_path, *options, env=disk.environment())
    Client(daemon, earlier).work("1")
    assert daemon.stop() == 0
    files = disk.files()

    def attempt(number: int) -> tuple[str, str]:
        disk.reset(files)
        promised = defaultdict(list, {name: list(keys) for name, keys in earlier.items()})
        try:
            daemon = Daemon(
                tmp_path, *options, binary=SWEPT, env=disk.environment(library, fail_at=number)
            )
        except AssertionError as failure:
            outcome, log = "refused to start", str(failure)
            assert "error" in log, log
        else:
            try:
                client = Client(daemon, promised)
                client.work("2")
            finally:
                status = daemon.stop()
            outcome, log = "error reply" if client.n_errors else "no error", daemon.log()
            assert status == 0 or (status == 1 and "error" in log), log

        disk.cut_power(random.Random(number))
        daemon = Daemon(tmp_path, *options, env=disk.environment())
        try:
            client = Client(daemon, promised)
            client.check()
            client.connection.close()
            assert client.n_errors == 0, log
        finally:
            daemon.kill()
        return outcome, log

    each_fault(attempt)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", ["bloom", "cuckoo"])
def test_a_build_outlives_any_one_failure(tmp_path: Path, library, kind):
    root = tmp_path.resolve()
    keys, output = root / "keys", root / "out.flt"
    keys.write_text("".join(f"key {i % 3000}\n" for i in range(4000)))

    def attempt(number: int) -> tuple[str, str]:
        output.write_bytes(b"the earlier output")
        env = os.environ | preload(library, root=root, fail_at=number)
        arguments = ["build", keys, "--kind", kind, "--force", "-o", output]
        done = run(*arguments, binary=SWEPT, env=env, status=None)
        log = done.stderr.decode()
        assert done.returncode == 0 or (done.returncode == 1 and "error" in log), log
        assert sorted(root.iterdir()) == [keys, output]
        if done.returncode == 0 or output.read_bytes() != b"the earlier output":
            assert done.returncode == 0 or "cannot sync the directory" in log
            assert run("query", output, keys, "-c").stdout == b"4000\n"
        return "error" if done.returncode else "no error", log

    each_fault(attempt)


def test_nothing_is_acknowledged_into_a_deleted_directory(tmp_path, serve):
    daemon = serve("--data-dir", tmp_path / "data", "--engine", "cpu")
    connection = daemon.connect()
    connection("BF.ADD", "f", "a")
    shutil.rmtree(tmp_path / "data")
    with pytest.raises(ReplyError, match="deleted while in use"):
        connection("BF.ADD", "f", "b")
    assert connection("BF.EXISTS", "f", "a") == 1
    assert daemon.stop() == 1


def test_a_failed_disk_stops_writes_and_not_lookups(tmp_path, serve):
    root, broken = tmp_path.resolve() / "data", tmp_path / "broken"
    env = preload("fail_file", root=root, broken_if=broken)
    daemon = serve("--data-dir", root, "--engine", "cpu", env=env)
    with contextlib.closing(daemon.connect()) as connection:
        connection("BF.MADD", "f", "a", "b")
        broken.touch()
        for command in [("SAVE",), ("BF.ADD", "f", "c"), ("BF.ADD", "f", "c"), ("DEL", "f")]:
            with pytest.raises(ReplyError, match="Input/output error"):
                connection(*command)
        broken.unlink()
        with pytest.raises(ReplyError, match="Input/output error"):
            connection("CF.ADD", "g", "d")
        assert connection("BF.MEXISTS", "f", "a", "b") == [1, 1]
        assert connection("FD.MEXISTS", "f", "WIDTH", 1, "ab") == b"\x03"
        assert connection("EXISTS", "f") == 1
    assert daemon.stop() == 1

    daemon = serve("--data-dir", root, "--engine", "cpu")
    assert "torn tail" in daemon.log()
    with contextlib.closing(daemon.connect()) as connection:
        assert connection("BF.MADD", "f", "a", "b", "c") == [0, 0, 1]
