"""Snapshots end whatever is dropped meanwhile, and neither they nor a start outgrow the limits."""

import re
import select
from pathlib import Path

import pytest
from crash_model import holds_all, packed, transact
from faults import SmallDisk
from harness import FILTERD, ReplyError, encode

MIB = 1 << 20
measures_memory = pytest.mark.skipif(
    re.search(rb"__[at]san_init", FILTERD.read_bytes()) is not None,
    reason="a sanitizer's own memory would be measured",
)


def peak_mib(daemon):
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def reserve_mib(call, name, size_mib):
    capacity = size_mib * MIB * 49 // 100
    call(
        "FD.RESERVE",
        name,
        "BLOOM",
        "CAPACITY",
        capacity,
        "ERROR",
        0.001,
        "NONSCALING",
        "KEYS",
        "int",
    )


def has_reply(call):
    return bool(select.select([call.socket], [], [], 0)[0])


@pytest.mark.parametrize(("n_filters", "size_mib"), [(1, 48), (48, 1)])
def test_a_snapshot_ends_while_filters_are_cleared_at_the_limit(
    serve, tmp_path, n_filters, size_mib
):
    daemon = serve("--data-dir", tmp_path / "data", "--engine", "cpu", "--max-memory", "48MiB")
    call, saver = daemon.connect(), daemon.connect()
    for i in range(n_filters):
        reserve_mib(call, i, size_mib)
    saver.send("SAVE")
    for i in range(3000):
        if has_reply(saver):
            break
        for name in (i % n_filters, -i % n_filters):
            call("FD.CLEAR", name)
        call("FD.MADD", i % n_filters, *packed([i]))
    assert has_reply(saver) and saver.read() == b"OK"


def test_waiting_saves_take_no_workers(serve, tmp_path):
    disk = SmallDisk(tmp_path)
    env = disk.environment() | {"UV_THREADPOOL_SIZE": "2"}
    daemon = serve("--data-dir", disk.root, "--engine", "cpu", "--threads", 1, env=env)
    call, savers = daemon.connect(), [daemon.connect() for _ in range(4)]
    call("BF.ADD", "f", "a")
    with disk.stalled():
        for saver in savers:
            saver.send("SAVE")
        daemon.wait_for_log("fault: stalled")
        call("PING")
        call.socket.settimeout(10)
        assert call("KEYS", "*") == [b"f"]
        assert call.info()["rdb_bgsave_in_progress"] == "1"
        assert not any(map(has_reply, savers))
    assert [saver.read() for saver in savers] == [b"OK"] * 4


@measures_memory
def test_a_transaction_of_merges_stays_within_the_limits(serve, tmp_path):
    options = ["--data-dir", tmp_path / "data", "--engine", "cpu", "--fsync", "no"]
    options += ["--max-memory", "40MiB", "--max-buffer-memory", "32MiB", "--max-connections", 16]
    daemon = serve(*options)
    call = daemon.connect()
    reserve_mib(call, "a", 12)
    reserve_mib(call, "b", 12)
    call("FD.MADD", "a", *packed(range(500_000)))
    transact(call, [("FD.CLEAR", "b"), ("FD.MERGE", "b", "a")])
    assert holds_all(call, "b", range(1000))
    with pytest.raises(ReplyError, match="--max-buffer-memory"):
        transact(call, [("FD.CLEAR", "b"), ("FD.MERGE", "b", "a")] * 20)
    assert peak_mib(daemon) < 40 + 32 + 64
    daemon.kill()
    assert peak_mib(serve(*options)) < 40 + 32 + 64


@measures_memory
def test_a_start_does_not_load_what_was_dropped(serve, tmp_path):
    options = ["--data-dir", tmp_path / "data", "--engine", "cpu", "--snapshot-log-size", "1GiB"]
    daemon = serve(*options)
    call = daemon.connect()
    for name in "ab":
        reserve_mib(call, name, 100)
        call("FD.MADD", name, *packed(range(200_000)))
    call("DEL", "a")
    daemon.kill()
    daemon = serve(*options, "--max-memory", "100MiB")
    assert peak_mib(daemon) < 100 + 64
    assert holds_all(daemon.connect(), "b", range(1000))


@measures_memory
def test_small_filters_take_no_more_after_a_snapshot_and_a_start(serve, tmp_path):
    options = ["--data-dir", tmp_path / "data", "--engine", "cpu", "--fsync", "no"]
    daemon = serve(*options)
    call = daemon.connect()
    for first in range(0, 100_000, 5000):
        names = range(first, first + 5000)
        call.socket.sendall(b"".join(encode("BF.RESERVE", name, 0.1, 10) for name in names))
        assert all(call.read() == b"OK" for _ in names)
    before_mib = peak_mib(daemon)
    call("SAVE")
    assert peak_mib(daemon) < before_mib + 6
    daemon.stop()
    assert peak_mib(serve(*options)) < before_mib + 6


def test_a_start_has_room_for_tiny_layers_that_filled_an_earlier_filterd(serve, tmp_path):
    options = ["--data-dir", tmp_path / "data", "--engine", "cpu"]
    daemon = serve(*options)
    call = daemon.connect()
    for name in range(20):
        call("BF.RESERVE", name, 0.01, 1, "EXPANSION", 1)
        call("BF.MADD", name, *range(100))
    used_bytes = int(call.info()["used_memory"])
    daemon.stop()
    assert serve(*options, "--max-memory", used_bytes * 9 // 10).connect()("DBSIZE") == 20
