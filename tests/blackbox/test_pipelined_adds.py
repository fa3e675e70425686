"""A pipeline of single adds or lookups, run as batches, answers as if each had come alone."""

import random
import time
from pathlib import Path

import pytest
from faults import preload
from harness import FILTERD_STANDIN, TIMEOUT_S, ReplyError, encode

SET_UP = [
    "BF.RESERVE full 0.01 50 NONSCALING",
    "CF.RESERVE tight 16 EXPANSION 0",
    "FD.RESERVE numbers BLOOM CAPACITY 1000 ERROR 0.001 KEYS int",
    "FD.RESERVE hashes CUCKOO CAPACITY 1000 ERROR 0.001 KEYS hex",
]


def random_calls(rng):
    for _ in range(60):
        command = rng.choice(["BF.ADD", "bf.add", "CF.ADD", "CF.ADDNX", "BF.EXISTS", "cf.exists"])
        name = rng.choice(["full", "tight", "numbers", "hashes", "new", "newer"])
        for _ in range(rng.choice([1, 2, 9, 40, 300])):
            item = "misfit" if rng.random() < 0.02 else rng.randrange(900, 1400)
            yield command, name, item
        yield rng.choice(
            [("CF.EXISTS", name, item), ("CF.COUNT", name, item), (command, name), ("DEL", "new")]
        )


def comparable(reply):
    return str(reply) if isinstance(reply, ReplyError) else (type(reply), reply)


def serve_on_workers(serve, folder, names, env=None):
    """A client whose adds to `names` no loop may run, since their tables are managed."""
    options = ["--engine", "gpu", "--memory", "managed", "--data-dir", folder, "--threads", 1]
    daemon = serve(*options, binary=FILTERD_STANDIN, env=env)
    client = daemon.connect()
    for command in names.values():
        client(*command.split())
    deadline = time.monotonic() + TIMEOUT_S
    while any(client.fields("FD.INFO", name)["placement"] != b"managed" for name in names):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return daemon, client


ONE_FILTER = {"f": "BF.RESERVE f 1e-9 20000 NONSCALING"}


@pytest.mark.parametrize(("protocol", "place"), [(2, "loop"), (3, "loop"), (3, "worker")])
def test_a_pipeline_gets_the_replies_of_lone_calls(serve, tmp_path, protocol, place):
    calls = [("HELLO", protocol), *map(str.split, SET_UP), *random_calls(random.Random(protocol))]
    options = ["--engine", "cpu", "--fsync", "no", "--data-dir"]
    alone = serve(*options, tmp_path / "alone").connect()
    if place == "loop":
        piped = serve(*options, tmp_path / "piped").connect()
    else:
        _, piped = serve_on_workers(serve, tmp_path / "piped", {c.split()[1]: c for c in SET_UP})
        for command in SET_UP:
            alone(*command.split())
    piped.socket.sendall(b"".join(encode(*call) for call in calls))
    for call in calls:
        alone.send(*call)
        assert comparable(piped.read()) == comparable(alone.read()), call
    if place == "loop":
        assert piped.info()["total_commands_processed"] == alone.info()["total_commands_processed"]


def test_pooled_lookups_come_before_the_error_that_follows_them(call):
    call("FD.RESERVE", "f", "BLOOM", "CAPACITY", 100, "ERROR", 1e-6, "KEYS", "hex")
    call.socket.sendall(b"BF.EXISTS f aa\nBF.EXISTS f aabb\nBF.ADD f aa\n")
    call.socket.sendall(b"BF.EXISTS f aa\nBF.EXISTS f bb\n" * 100 + b"BF.EXISTS f 'a a' \"\n")
    assert [call.read() for _ in range(203)] == [0, 0, 1] + [1, 0] * 100
    assert "unbalanced quotes" in str(call.read())


def sleeps_of_workers(daemon):
    tasks = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    texts = [(task / "status").read_text() for task in tasks]
    counts = [
        int(text.split("\nvoluntary_ctxt_switches:")[1].split()[0])
        for text in texts
        if "filterd-worker" in text
    ]
    assert counts
    return sum(counts)


def test_a_worker_takes_many_adds_at_a_time(serve, tmp_path):
    env = {"STANDIN_FAULTLESS": "filterd-loop"}
    daemon, client = serve_on_workers(serve, tmp_path / "data", ONE_FILTER, env)
    before = sleeps_of_workers(daemon)
    client.socket.sendall(b"".join(encode("BF.ADD", "f", i // 2) for i in range(10_000)))
    assert [client.read() for _ in range(10_000)] == [1, 0] * 5000
    assert 0 < sleeps_of_workers(daemon) - before < 1000


@pytest.mark.parametrize(
    ("line", "error"),
    [(b"BF.ADD f 'a b' \"c\n", "unbalanced quotes"), (b"*x\r\n", "invalid multibulk length")],
)
def test_a_workers_adds_come_before_whatever_follows_them(serve, tmp_path, line, error):
    daemon, client = serve_on_workers(serve, tmp_path / "data", ONE_FILTER)
    quoted = b'BF.ADD f "o\\x61k"\nBF.ADD f \'elm\'\nBF.EXISTS f "o\\x61k"\n'
    lookup = encode("FD.MEXISTS", "f", "WIDTH", 3, b"oakash" * 100_000)
    client.socket.sendall(quoted + b"BF.ADD f ash\n" * 2 + lookup + b"BF.ADD f fir\n" * 2 + line)
    assert [client.read() for _ in range(8)] == [1, 1, 1, 1, 0, b"\xff" * 25_000, 1, 0]
    assert error in str(client.read())
    assert client.stream.read() == b""
    assert daemon.connect()("BF.CARD", "f") == 4


def test_adds_come_before_the_stream_or_error_that_follows_them(daemon):
    client = daemon.connect()
    client("BF.RESERVE", "f", 1e-6, 100)
    client("CF.RESERVE", "other", 100)
    lookup = encode("FD.MEXISTS", "f", "WIDTH", 3, b"oakelm" * 100_000)
    client.socket.sendall(
        b"BF.ADD f oak\nBF.ADD f elm\n" + lookup + b"BF.ADD other a\nBF.ADD other b\n*x\r\n"
    )
    assert [client.read() for _ in range(3)] == [1, 1, b"\xff" * 25_000]
    assert all(str(client.read()).startswith("WRONGTYPE") for _ in range(2))
    assert "invalid multibulk length" in str(client.read())


@pytest.mark.parametrize("place", ["loop", "worker"])
def test_a_failed_log_turns_each_held_reply_into_an_error_in_its_place(serve, tmp_path, place):
    root, broken = tmp_path.resolve() / "data", tmp_path / "broken"
    env = preload("fail_file", root=root, broken_if=broken)
    if place == "loop":
        daemon = serve("--data-dir", root, "--engine", "cpu", env=env)
        client = daemon.connect()
    else:
        daemon, client = serve_on_workers(serve, root, ONE_FILTER, env)
    client("BF.ADD", "f", "oak")
    broken.touch()
    adds = b"".join(encode("BF.ADD", "f", i) for i in range(20))
    lookups = encode("BF.EXISTS", "f", "oak") + encode("FD.MEXISTS", "f", "WIDTH", 3, b"oak" * 8000)
    client.socket.sendall((adds + lookups) * 30)
    for _ in range(30):
        assert all("Input/output error" in str(client.read()) for _ in range(20))
        assert [client.read(), client.read()] == [1, b"\xff" * 1000]
    assert daemon.stop() == 1
