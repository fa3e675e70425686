"""A pipeline of single adds, which runs as batches, answers as if each had come alone."""

import random

import pytest
from faults import preload
from harness import ReplyError, encode

SET_UP = [
    "BF.RESERVE full 0.01 50 NONSCALING",
    "CF.RESERVE tight 16 EXPANSION 0",
    "FD.RESERVE numbers BLOOM CAPACITY 1000 ERROR 0.001 KEYS int",
    "FD.RESERVE hashes CUCKOO CAPACITY 1000 ERROR 0.001 KEYS hex",
]


def random_calls(rng):
    for _ in range(60):
        command = rng.choice(["BF.ADD", "bf.add", "CF.ADD", "CF.ADDNX"])
        name = rng.choice(["full", "tight", "numbers", "hashes", "new", "newer"])
        for _ in range(rng.choice([1, 2, 9, 40, 300])):
            item = "misfit" if rng.random() < 0.02 else rng.randrange(900, 1400)
            yield command, name, item
        yield rng.choice(
            [("CF.EXISTS", name, item), ("CF.COUNT", name, item), (command, name), ("DEL", "new")]
        )


def comparable(reply):
    return str(reply) if isinstance(reply, ReplyError) else (type(reply), reply)


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_pipeline_gets_the_replies_of_lone_calls(serve, tmp_path, protocol):
    calls = [("HELLO", protocol), *map(str.split, SET_UP), *random_calls(random.Random(protocol))]
    alone, piped = (
        serve("--engine", "cpu", "--fsync", "no", "--data-dir", tmp_path / name).connect()
        for name in ("alone", "piped")
    )
    piped.socket.sendall(b"".join(encode(*call) for call in calls))
    for call in calls:
        alone.send(*call)
        assert comparable(piped.read()) == comparable(alone.read()), call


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


def test_a_failed_log_turns_each_held_reply_into_an_error_in_its_place(serve, tmp_path):
    root, broken = tmp_path.resolve() / "data", tmp_path / "broken"
    env = preload("fail_file", root=root, broken_if=broken)
    daemon = serve("--data-dir", root, "--engine", "cpu", env=env)
    client = daemon.connect()
    client("BF.ADD", "f", "oak")
    broken.touch()
    adds = b"".join(encode("BF.ADD", "f", i) for i in range(20))
    lookups = encode("BF.EXISTS", "f", "oak") + encode("FD.MEXISTS", "f", "WIDTH", 3, b"oak" * 8000)
    client.socket.sendall((adds + lookups) * 30)
    for _ in range(30):
        assert all("Input/output error" in str(client.read()) for _ in range(20))
        assert [client.read(), client.read()] == [1, b"\xff" * 1000]
    assert daemon.stop() == 1
