"""Lookups give the same bits, in request order, however they are sent and whoever answers."""

import itertools
import random
import select
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import xxhash
from harness import FILTERD_STANDIN, TIMEOUT_S, ReplyError, bits, encode

N_MEMBERS = 40_000


def key(number, width=8):
    return number.to_bytes(width, "little")


@pytest.fixture(params=["cpu", "auto", "gpu"])
def loaded(request, serve, tmp_path):
    """Holds the even numbers, 8 and 20 bytes wide, at a rate that makes the answers exact."""
    args = ["--engine", request.param, "--threads", 2, "--data-dir", tmp_path / "data"]
    stall = tmp_path / "stall"
    daemon = serve(*args, binary=FILTERD_STANDIN, env={"STANDIN_STALL_FILE": str(stall)})
    daemon.stall = stall
    daemon.engine = request.param
    client = daemon.connect()
    client("FD.RESERVE", "f", "BLOOM", "CAPACITY", 2_000_000, "ERROR", 1e-9)
    for width in (8, 20):
        members = b"".join(key(2 * i, width) for i in range(N_MEMBERS))
        client("FD.MADD", "f", "WIDTH", width, members)
    deadline = time.monotonic() + 30
    # The CPU answers until the card's copy has caught up with those adds.
    while daemon.engine != "cpu" and client.info()["keys_gpu"] == "0":
        assert time.monotonic() < deadline
        client("FD.MEXISTS", "f", "WIDTH", 8, key(2) * 20_000)
        time.sleep(0.01)
    daemon.info_at_start = client.info()
    return daemon


def random_lookup(rng):
    """A request, and a check of its reply."""
    n_keys = rng.choice([1, 2, 63, 65, 1000, 4097, 40_001])
    form = rng.choice(["words", "wide", "digests", "offsets", "text", "ping"])
    if form == "ping":
        return encode("PING"), lambda reply: reply == b"PONG"
    numbers = rng.choices(range(2 * N_MEMBERS), k=n_keys)
    expected = [number % 2 == 0 for number in numbers]
    keys = [key(number, 20 if form == "wide" else 8) for number in numbers]
    if form == "text":
        return encode("BF.MEXISTS", "f", *keys), lambda reply: reply == expected
    if form == "digests":
        args = ["DIGESTS", b"".join(key(xxhash.xxh3_64_intdigest(each)) for each in keys)]
    elif form == "offsets":
        if rng.random() < 0.5:  # keys of one size go as WIDTH does
            keys[-1], expected[-1] = b"absent", False
        offsets = uint32s([0, *itertools.accumulate(map(len, keys))])
        args = ["OFFSETS", offsets, b"".join(keys)]
    else:
        args = ["WIDTH", len(keys[0]), b"".join(keys)]
    spare = [False] * (-n_keys % 8)
    return encode(
        "FD.MEXISTS", "f", *args
    ), lambda reply: bits(reply, n_keys + len(spare)) == expected + spare


def uint32s(numbers):
    return struct.pack(f"<{len(numbers)}I", *numbers)


def random_groups(rng):
    """A bitmap's request, the same keys in groups, and the groups' offsets."""
    n_keys = rng.choice([0, 1, 64, 200, 5000, 40_001, 70_000])
    width = rng.choice([8, 8, 20])
    data = b"".join(key(number, width) for number in rng.choices(range(2 * N_MEMBERS), k=n_keys))
    if rng.random() < 0.25:
        tail = rng.choice([b"", b"longer"]) if n_keys else b""
        args = ["OFFSETS", uint32s([*range(0, len(data), width), len(data + tail)]), data + tail]
    else:
        args = [*rng.choice([[], ["KEYS", "text"]]), "WIDTH", width, data]
    cuts = rng.choices(range(n_keys + 1), k=rng.choice([0, 1, 30, 3000]))
    offsets = [0] if n_keys == 0 and not cuts else sorted([0, *cuts, *cuts[:3], n_keys])
    grouped = encode("FD.MEXISTS", "f", "GROUPS", uint32s(offsets), *args)
    return encode("FD.MEXISTS", "f", *args), grouped, offsets


def test_hits_are_the_bitmaps_for_any_split_of_the_stream(loaded):
    def drive(seed):
        rng = random.Random(seed)
        client = loaded.connect()
        lookups = [random_groups(rng) for _ in range(12)]
        wire, at = b"".join(plain + grouped for plain, grouped, _ in lookups), 0
        while at < len(wire):
            size = rng.choice([1, 7, 300, 9_000, 400_000])
            client.socket.sendall(wire[at : at + size])
            at += size
        for _, grouped, offsets in lookups:
            present = bits(client.read(), offsets[-1])
            hits = uint32s([sum(present[a:b]) for a, b in itertools.pairwise(offsets)])
            assert client.read() == hits
            yield grouped, hits

    with ThreadPoolExecutor(3) as pool:
        answered = list(pool.map(list, map(drive, range(3))))[0]
    client = loaded.connect()
    client.socket.sendall(b"".join([b"MULTI\n", *(each for each, _ in answered), b"EXEC\n"]))
    assert [client.read() for _ in range(len(answered) + 2)][-1] == [hits for _, hits in answered]


def test_groups_too_many_for_a_loop_get_the_same_hits(loaded):
    n_empty = 2_200_000
    offsets = uint32s([0, 3]) + uint32s([10_001]) * (n_empty + 1) + uint32s([20_000])
    keys = (key(2) + key(3)) * 10_000
    hits = loaded.connect()("FD.MEXISTS", "f", "GROUPS", offsets, "WIDTH", 8, keys)
    assert hits == uint32s([2, 4999]) + bytes(4 * n_empty) + uint32s([4999])


# The first fits one read, and the second needs more slabs than a loop sends at once.
@pytest.mark.parametrize("n_keys", [10_000, 700_000])
@pytest.mark.parametrize("loaded", ["auto", "gpu"], indirect=True)
def test_a_loop_serves_others_while_groups_wait_for_the_card(loaded, n_keys):
    asker, *others = (loaded.connect() for _ in range(5))  # some share its loop
    groups = ["GROUPS", uint32s([0, 1, n_keys]), "WIDTH", 8, key(2) * n_keys]
    deadline = time.monotonic() + TIMEOUT_S
    with ThreadPoolExecutor(1) as pool:
        loaded.stall.touch()
        try:
            sending = pool.submit(asker.send, "FD.MEXISTS", "f", *groups)
            while not loaded.stall.with_suffix(".seen").exists():
                assert time.monotonic() < deadline
                time.sleep(0.001)
            for other in others * 50:
                other.socket.settimeout(10)
                assert other("PING") == b"PONG"
            assert all(other("CF.COUNT", "f", key(2)) == 1 for other in others)
            assert not select.select([asker.socket], [], [], 0)[0]
        finally:
            loaded.stall.unlink()
        sending.result()
    assert asker.read() == uint32s([1, n_keys - 1])


def test_mixed_pipelines_in_random_pieces(loaded):
    def drive(seed):
        rng = random.Random(seed)
        client = loaded.connect()
        lookups = [random_lookup(rng) for _ in range(25)]
        wire, at = b"".join(request for request, _ in lookups), 0
        while at < len(wire):
            size = rng.choice([1, 7, 300, 9_000, 400_000])
            client.socket.sendall(wire[at : at + size])
            at += size
        return all(check(client.read()) for _, check in lookups)

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(drive, range(3)))
    info = loaded.connect().info()
    rose = {name: info[name] != value for name, value in loaded.info_at_start.items()}
    assert rose["keys_gpu"] == rose["gpu_launches"] == (loaded.engine != "cpu")
    assert rose["keys_cpu"] or loaded.engine == "gpu"


@pytest.mark.parametrize(("before", "after"), [(b"", b""), (b"xy", b""), (b"", b"z")])
def test_keys_of_any_length_arrive_in_pieces(daemon, before, after):
    rng = random.Random(1)
    keys = [rng.randbytes(rng.choice([0, 0, 5, 60, 300])) for _ in range(3000)]
    keys += [bytes(700_000), b"absent", b"", b""]
    members = {b"", *keys[:1500], keys[-4]}
    client = daemon.connect()
    client("BF.INSERT", "f", "ERROR", 1e-9, "CAPACITY", 5000, "ITEMS", *members)
    offsets = list(itertools.accumulate(map(len, keys), initial=len(before)))
    packed = [struct.pack(f"<{len(offsets)}I", *offsets), before + b"".join(keys) + after]
    wire, at = encode("FD.MEXISTS", "f", "OFFSETS", *packed) * 3, 0
    while at < len(wire):
        size = rng.choice([1, 300, 9_000, 100_000])
        client.socket.sendall(wire[at : at + size])
        at += size
        time.sleep(0.001)
    for _ in range(3):
        assert bits(client.read(), len(keys)) == [each in members for each in keys]


def test_a_write_falls_between_its_neighbours(loaded):
    client = loaded.connect()
    batches = [b"".join(key(10**9 + 5000 * i + j) for j in range(5000)) for i in range(8)]
    for batch in batches:
        for command in ("FD.MEXISTS", "FD.MADD", "FD.MEXISTS"):
            client.send(command, "f", "WIDTH", 8, batch)
    for _ in batches:
        assert [client.read() for _ in range(3)] == [bytes(625), b"\xff" * 625, b"\xff" * 625]


def test_a_broken_stream_gets_an_error_in_place_of_its_hits(loaded):
    client = loaded.connect()
    request = encode(
        "FD.MEXISTS", "f", "GROUPS", uint32s([0, 7, 10**5]), "WIDTH", 8, key(2) * 10**5
    )
    client.socket.sendall(request * 2 + request[:-2] + b"xx")
    assert [client.read(), client.read()] == [uint32s([7, 10**5 - 7])] * 2
    assert "does not end where" in str(client.read())


def test_a_broken_stream_gets_an_error_in_place_of_its_bitmap(loaded):
    client = loaded.connect()
    request = encode("FD.MEXISTS", "f", "WIDTH", 8, key(2) * 100_000)
    client.socket.sendall(request + request[:-2] + b"xx")
    assert client.read() == b"\xff" * 12_500
    error = client.read()
    assert isinstance(error, ReplyError) and "does not end where" in str(error)
    assert client.stream.read() == b""


def test_clients_that_stall_or_vanish_keep_no_slabs(loaded):
    request = encode("FD.MEXISTS", "f", "WIDTH", 8, key(2) * 20_000)
    others = [loaded.connect() for _ in range(300)]
    for other in others:
        other.socket.sendall(request[:50_003])
    for other in others[:100]:
        other.close()
    client = loaded.connect()
    for asker, rest in [(client, request), (others[-1], request[50_003:])]:
        asker.socket.sendall(rest)
        assert asker.read() == b"\xff" * 2500
    # The CPU may answer while the card is busy with the keys that those clients did send.
    before = client.info()["keys_gpu"]
    deadline = time.monotonic() + 30
    while loaded.engine != "cpu" and client.info()["keys_gpu"] == before:
        assert time.monotonic() < deadline
        client.socket.sendall(request)
        assert client.read() == b"\xff" * 2500
    for other in others:
        other.close()
